#include <algorithm>

#include "snug/import/aten/table.h"
#include "snug/import/passes/passes.h"
#include "snug/runtime/error.h"

namespace snug::pt2 {
namespace {

std::vector<int> count_reads(const Program& program) {
  std::vector<int> reads(program.values.size());
  for (const Statement& statement : program.statements) {
    for (const Argument& argument : statement.arguments) {
      for (const int value : argument.tensors) {
        if (value >= 0) ++reads[value];
      }
    }
  }
  for (const auto* results : {&program.outputs, &program.writes}) {
    for (const NamedResult& result : *results) ++reads[result.value];
  }
  return reads;
}

// The second argument, if it is a number.
double second_number(const Statement& statement) { return statement.number("other", -1); }

}  // namespace

void mark_stochastic_depth(Program& program) {
  const std::vector<const Statement*> makers = program.makers();
  const auto maker = [&](const Statement* reader, size_t place, std::string_view ops) -> const Statement* {
    const Statement* found = reader && reader->tensor(place) >= 0 ? makers[reader->tensor(place)] : nullptr;
    return found && is_among(found->op, ops) ? found : nullptr;
  };
  const auto mark = [&](const Statement* draw, const Statement* division) {
    if (draw && division && draw->number("p", 0.5) == second_number(*division))
      program.statements[draw - program.statements.data()].arguments.push_back(number_argument("rescaled", 1));
  };
  for (Statement& statement : program.statements) {
    const Statement* sum = statement.op == "floor" ? maker(&statement, 0, "add") : nullptr;
    const Statement* draw = maker(sum, 0, "rand rand_like");
    if (draw && second_number(*sum) >= 0 && second_number(*sum) <= 1 && !sum->find("alpha")) {
      statement.op = "bernoulli";
      statement.arguments = {number_argument("p", second_number(*sum))};
      if (draw->tensor(0) >= 0) statement.arguments.insert(statement.arguments.begin(), draw->arguments[0]);
    }
    if (statement.op == "div") mark(maker(&statement, 0, "bernoulli"), &statement);
    if (statement.op != "mul") continue;
    for (const size_t place : {0, 1}) mark(maker(&statement, place, "bernoulli"), maker(&statement, 1 - place, "div"));
  }
}

void rejoin_cuts(Program& program) {
  const std::vector<const Statement*> makers = program.makers();
  for (Statement& join : program.statements) {
    const Argument* parts = is_among(join.op, "cat concat concatenate stack") ? join.find("tensors") : nullptr;
    const Statement* cut =
        parts && !parts->tensors.empty() && parts->tensors[0] >= 0 ? makers[parts->tensors[0]] : nullptr;
    if (!cut || !is_among(cut->op, "unbind split split_with_sizes chunk") || cut->outputs != parts->tensors) continue;
    if (cut->no_grad || cut->own_gradient || cut->tensor(0) < 0) continue;
    if (const double axis = join.number("dim", 0); axis < 0 || axis != cut->number("dim", 0)) continue;
    join.op = "reshape";
    join.arguments = {tensor_argument("self", cut->tensor(0))};
  }
}

void remove_dead_statements(Program& program) {
  std::vector<int> reads = count_reads(program);
  std::vector<Statement> kept;
  for (size_t i = program.statements.size(); i-- > 0;) {
    Statement* statement = &program.statements[i];
    // An op that is not known may write to any argument, and is reported.
    const bool acts = statement->outputs.empty() || statement->find("out");
    if (acts || std::ranges::any_of(statement->outputs, [&](int value) { return reads[value] > 0; })) {
      kept.push_back(std::move(*statement));
      continue;
    }
    for (const Argument& argument : statement->arguments) {
      for (const int value : argument.tensors) {
        if (value >= 0) --reads[value];
      }
    }
  }
  std::ranges::reverse(kept);
  program.statements = std::move(kept);
}

void fold_constants(Program& program, Constants& constants) {
  std::vector<int> reads = count_reads(program);
  std::vector<Statement> kept;
  for (Statement& statement : program.statements) {
    std::vector<int> inputs;
    for (const Argument& argument : statement.arguments)
      std::ranges::copy_if(argument.tensors, std::back_inserter(inputs), [](int value) { return value >= 0; });
    bool folded = std::ranges::all_of(inputs, [&](int value) { return constants.contains(value); });
    try {
      if (folded) run_statement(program, statement, constants, {});
    } catch (const InputError&) {
      folded = false;  // it needs a graph, or else the first trace reports it
    }
    if (!folded) kept.push_back(std::move(statement));
    for (const int value : inputs) {
      if (folded && --reads[value] == 0) constants.erase(value);
    }
  }
  program.statements = std::move(kept);
  std::erase_if(constants, [&](const auto& constant) { return reads[constant.first] == 0; });
}

}  // namespace snug::pt2
