#include <algorithm>

#include "snug/import/passes/passes.h"

namespace snug::pt2 {
namespace {

constexpr std::string_view kGroupedProducts = "_grouped_mm transformers.grouped_mm_fallback.default";

class ExpertRouting {
 public:
  ExpertRouting(Program& program, Statement& sort) : program_(program), sort_(sort) {}

  // Changes nothing unless the order is only ever applied to rows, and undone.
  void rewrite() {
    const int order = sort_.outputs[1];
    bool undone = false;
    for (Statement* reader : readers_of(order)) {
      if (reader->op == "index_copy" && reader->number("dim", -1) == 0 && reader->tensor(2) == order) {
        replace(*reader, "alias", {tensor_argument("self", reader->tensor(3))});
        undone = true;
      } else if (reader->op == "floor_divide" && reader->number("other", 0) >= 1) {
        for (Statement* lookup : readers_of(reader->outputs[0])) {
          if (!repeat_rows(*lookup, reader->outputs[0], reader->number("other", 0))) return;
        }
      } else if (!repeat_rows(*reader, order, 1)) {
        return;
      }
    }
    const size_t before = changes_.size();
    for (Statement& product : program_.statements) {
      if (is_among(product.op, kGroupedProducts) && !product.find("bias") && counts_sorted_rows(product.tensor(2)))
        replace(product, "expert_products", {product.arguments[0], product.arguments[1], sort_.arguments[0]});
    }
    if (!undone || changes_.size() == before) return;
    for (auto& [statement, changed] : changes_) *statement = std::move(changed);
    sort_.op = "alias";
    sort_.outputs.pop_back();
  }

 private:
  std::vector<Statement*> readers_of(int value) const {
    const auto reads = [&](const Argument& argument) { return std::ranges::count(argument.tensors, value) > 0; };
    std::vector<Statement*> readers;
    for (Statement& statement : program_.statements) {
      if (!statement.outputs.empty() && std::ranges::any_of(statement.arguments, reads)) readers.push_back(&statement);
    }
    return readers;
  }

  void replace(Statement& statement, std::string op, std::vector<Argument> arguments) {
    Statement& changed = changes_.emplace_back(&statement, statement).second;
    changed.op = std::move(op);
    changed.arguments = std::move(arguments);
  }

  bool repeat_rows(Statement& lookup, int places, double times) {
    if (lookup.op != "index" || lookup.tensor(1) != places) return false;
    replace(lookup, "repeat_interleave",
            {lookup.arguments[0], number_argument("repeats", times), number_argument("dim", 0)});
    return true;
  }

  // Whether these are the ends of each expert's rows.
  bool counts_sorted_rows(int ends) const {
    const std::vector<const Statement*> makers = program_.makers();
    for (const char* op : {"cumsum", "histc", "to _to_copy"}) {
      const Statement* maker = ends < 0 ? nullptr : makers[ends];
      if (!maker || !is_among(maker->op, op)) return false;
      if (maker->op == "histc" &&
          (maker->number("min", 0) != 0 || maker->number("max", 0) != maker->number("bins", 0) - 1))
        return false;
      ends = maker->tensor(0);
    }
    return ends == sort_.outputs[0];
  }

  Program& program_;
  Statement& sort_;
  std::vector<std::pair<Statement*, Statement>> changes_;
};

}  // namespace

void unsort_experts(Program& program) {
  for (Statement& statement : program.statements) {
    const int ids = statement.op == "sort" && statement.outputs.size() == 2 ? statement.tensor(0) : -1;
    if (ids >= 0 && program.values[ids].shape.size() == 1 && statement.number("descending", 0) == 0)
      ExpertRouting(program, statement).rewrite();
  }
}

}  // namespace snug::pt2
