#include <algorithm>

#include "snug/import/passes/passes.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

constexpr std::string_view kRegrouping =
    "view view_as _unsafe_view unflatten squeeze unsqueeze alias requires_grad lift_fresh";
constexpr std::string_view kSwapping = "transpose swapaxes swapdims t numpy_T mT";
constexpr std::string_view kCutting = "split split_with_sizes chunk tensor_split unbind narrow";
constexpr std::string_view kOtherViews =
    "detach permute movedim moveaxis slice select expand expand_as broadcast_to unfold diagonal as_strided real imag "
    "view_as_real view_as_complex";
constexpr int kDeepestView = 1000;

// The op that gives as a new tensor what this one writes into its first argument, or nothing.
std::string pure_name(const std::string& op) {
  if (is_among(op, "__iand__ __ior__ __ixor__")) return "__" + op.substr(3);
  return op.ends_with('_') && !op.ends_with("__") ? op.substr(0, op.size() - 1) : "";
}

bool is_view_op(const std::string& op) {
  return is_among(op, kRegrouping) || is_among(op, kSwapping) || is_among(op, kCutting) || is_among(op, kOtherViews);
}

// Some ops copy only when they must, which the strides tell.
bool shares_memory(const Statement& statement, const Meta& from, const Meta& to) {
  const std::string& op = statement.op;
  if (is_among(op, "reshape reshape_as flatten")) return from.contiguous() || !to.contiguous();
  if (is_among(op, "contiguous to type_as"))
    return from.type == to.type && from.strides == to.strides && statement.number("copy", 0) == 0;
  if (is_among(op, "dropout feature_dropout"))
    return statement.number("p", 1) == 0 || statement.number("train", 1) == 0;
  return is_view_op(op);
}

class WriteRemover {
 public:
  explicit WriteRemover(Program& program) : program_(program), names_(program.values.size()) {
    for (int value = 0; value < std::ssize(names_); ++value)
      names_[value] = {.same = value, .root = value, .latest = value};
  }

  void run() {
    const std::vector<Statement> given = std::exchange(program_.statements, {});
    for (const Statement& statement : given) add(statement);
    for (NamedResult& output : program_.outputs) output.value = read(output.value);
    for (NamedResult& write : program_.writes) write.value = read(write.value);
    for (const Source& source : program_.sources) {
      const bool lasts = source.role == Source::Role::buffer || source.role == Source::Role::parameter;
      if (lasts && names_[source.value].writes > 0) program_.writes.push_back({source.name, read(source.value)});
    }
  }

 private:
  // A tensor of the file, whose contents may change.
  struct Name {
    int same = 0;  // an in-place op's result is its argument
    int root = 0;  // the one that owns the memory
    int parent = -1;
    const Statement* view = nullptr;  // of the parent
    size_t output = 0;                // of that statement
    int depth = 0;
    int latest = 0;
    int writes = 0;  // to the root, when `latest` was made
  };

  void add(const Statement& original) {
    Statement statement = original;
    for (Argument& argument : statement.arguments) {
      for (int& value : argument.tensors) value = value < 0 ? value : read(value);
    }
    const int first = original.tensor(0) < 0 || original.outputs.empty() ? -1 : names_[original.tensor(0)].same;
    const std::string pure = first < 0 ? "" : pure_name(statement.op);
    if (!pure.empty()) statement.op = pure;
    if (statement.find("out")) statement.op += " with out=";
    program_.statements.push_back(statement);
    if (first < 0) return;

    if (!pure.empty() && !is_view_op(pure)) {
      const int result = original.outputs[0];
      names_[result].same = first;
      write(first, original.no_grad ? emit_like(first, "straight_through", result, original) : result, original);
    } else if (shares_memory(statement, program_.values[first], program_.values[original.outputs[0]])) {
      const Name parent = names_[first];
      if (parent.depth > kDeepestView) reject("it has more than {} views of views", kDeepestView);
      for (size_t i = 0; i < original.outputs.size(); ++i) {
        const int value = original.outputs[i];
        names_[value] = {value, parent.root, first, &original, i, parent.depth + 1, value, names_[parent.root].writes};
      }
    }
  }

  int read(int value) {
    Name& name = names_[names_[value].same];
    if (name.parent < 0 || name.writes == names_[name.root].writes) return name.latest;
    Statement again = *name.view;
    if (const std::string pure = pure_name(again.op); !pure.empty()) again.op = pure;
    again.arguments[0].tensors = {read(name.parent)};
    for (int& output : again.outputs) output = program_.add_value(program_.values[output]);
    program_.statements.push_back(again);
    name.writes = names_[name.root].writes;
    return name.latest = again.outputs[name.output];
  }

  void write(int value, int contents, const Statement& cause) {
    Name& name = names_[value];
    if (name.parent >= 0) write(name.parent, parent_with(name, contents, cause), cause);
    name.latest = contents;
    name.writes = name.parent < 0 ? name.writes + 1 : names_[name.root].writes;
  }

  // A new value like `like`, from its latest contents and `contents`.
  int emit_like(int like, std::string op, int contents, const Statement& cause, std::vector<Argument> more = {}) {
    more.insert(more.begin(), {tensor_argument("self", read(like)), tensor_argument("src", contents)});
    const int result = program_.add_value(program_.values[like]);
    program_.statements.push_back({std::move(op), std::move(more), {result}, cause.scope, cause.line});
    return result;
  }

  int parent_with(const Name& name, int contents, const Statement& cause) {
    const Statement& view = *name.view;
    const std::string op = pure_name(view.op).empty() ? view.op : pure_name(view.op);
    const std::vector<Argument> rest(view.arguments.begin() + 1, view.arguments.end());
    if (op == "detach") return emit_like(name.parent, "straight_through", contents, cause);
    if (op == "slice" || op == "select") return emit_like(name.parent, op + "_scatter", contents, cause, rest);
    if (is_among(op, kCutting)) return emit_like(name.parent, "slice_scatter", contents, cause, stretch_of(name));
    const bool same_size =
        element_count(program_.values[contents].shape) == element_count(program_.values[name.parent].shape);
    if (!same_size || is_among(op, "unfold diagonal as_strided view_as_real view_as_complex"))
      return emit_like(name.parent, "a write through " + op, contents, cause);

    Statement back{"view",
                   {tensor_argument("self", contents)},
                   {program_.add_value(program_.values[name.parent])},
                   cause.scope,
                   cause.line};
    if (is_among(op, kSwapping) || is_among(op, "permute movedim moveaxis")) {
      back.op = op;
      back.arguments.insert(back.arguments.end(), rest.begin(), rest.end());
      back.arguments.push_back(number_argument("inverse", 1));
    }
    program_.statements.push_back(back);
    return back.outputs[0];
  }

  std::vector<Argument> stretch_of(const Name& name) const {
    const Statement& view = *name.view;
    const auto rank = static_cast<double>(program_.values[name.parent].shape.size());
    const double given = view.number("dim", 0);
    const double axis = given < 0 ? given + rank : given;
    double start = view.number("start", 0);
    for (size_t i = 0; i < name.output && axis >= 0; ++i) {
      const Shape& part = program_.values[view.outputs[i]].shape;
      start += view.op == "unbind" || axis >= static_cast<double>(part.size())
                   ? 1
                   : static_cast<double>(part[static_cast<size_t>(axis)]);
    }
    return {number_argument("dim", axis), number_argument("start", start)};
  }

  Program& program_;
  std::vector<Name> names_;  // by the file's own values
};

}  // namespace

void remove_writes(Program& program) {
  WriteRemover(program).run();
  // Batch norm itself counts its batches and moves its statistics.
  const std::vector<const Statement*> makers = program.makers();
  std::erase_if(program.writes, [&](const NamedResult& write) {
    const Statement* maker = makers[write.value];
    return write.name.ends_with("num_batches_tracked") ||
           (maker && maker->op == "_native_batch_norm_legit_functional" && maker->outputs[0] != write.value);
  });
}

}  // namespace snug::pt2
