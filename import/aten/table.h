#pragma once

#include <map>
#include <string>
#include <vector>

#include "snug/import/tensor/tensor.h"

// The one table from ATen ops to ours. Each file beside this one adds a family's entries.
namespace snug::pt2 {

struct Mode {
  Graph* graph = nullptr;  // none while constants are folded
  /// A graph that was exported for training is traced for evaluation, as the file has no other.
  bool stops_training = false;
};

/// What a rule sees of its statement. Arguments have the names of ATen's schemas, and the leading ones also a place.
class Call {
 public:
  Call(const Program& program, const Statement& statement, const std::map<int, Tensor>& values, const Mode& mode)
      : program(program), statement(statement), mode(mode), values_(values) {}

  Call with(const Statement& other) const { return {program, other, values_, mode}; }

  bool is(std::string_view ops) const { return is_among(statement.op, ops); }
  bool has(std::string_view name) const { return statement.find(name) != nullptr; }

  /// A number counts as a scalar tensor.
  Tensor operator[](size_t place) const;
  Tensor tensor(std::string_view name) const;
  Tensor tensor(std::string_view name, double otherwise) const { return has(name) ? tensor(name) : scalar(otherwise); }
  std::optional<Tensor> maybe(std::string_view name) const;
  std::vector<std::optional<Tensor>> sparse_list(std::string_view name) const;
  std::vector<Tensor> list(std::string_view name) const;

  int64_t integer(std::string_view name, int64_t otherwise = 0) const;
  double real(std::string_view name, double otherwise) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  std::string text(std::string_view name, const std::string& otherwise) const;
  Shape integers(std::string_view name) const;
  /// One for each side of a window, from that many or from one.
  Shape sides(std::string_view name, int count, const Shape& otherwise) const;
  /// Of the first argument.
  int axis(std::string_view name = "dim", int64_t otherwise = 0) const {
    return (*this)[0].axis(integer(name, otherwise));
  }
  /// All of them if none is named.
  std::vector<int> axes(std::string_view name = "dim") const;

  /// What the file says of a result, which spares most rules working out shapes and types.
  const Meta& result(size_t index = 0) const;
  const Shape& shape() const { return result().shape; }
  Kind kind() const { return result().kind(); }
  Scope scope() const;

  const Program& program;
  const Statement& statement;
  const Mode& mode;

 private:
  Tensor tensor_of(const Argument& argument) const;
  const Tensor& value(int id) const;

  const std::map<int, Tensor>& values_;
};

/// The first of an op's results. The rest, such as a norm's saved statistics, are only for PyTorch's own gradients.
struct Results {
  Results(Tensor one) : all{std::move(one)} {}
  Results(std::vector<Tensor> several) : all(std::move(several)) {}

  std::vector<Tensor> all;
};

using Rule = std::function<Results(const Call&)>;

class Table {
 public:
  /// Spaces separate the names.
  void add(std::string_view ops, const Rule& rule);

  std::map<std::string, Rule, std::less<>> rules;
};

const Table& aten_table();
/// For the ops that read or make complex numbers.
const Table& complex_table();

/// Adds the statement's results to `values`. Throws an InputError that gives only the reason.
void run_statement(const Program& program, const Statement& statement, std::map<int, Tensor>& values, const Mode& mode);

/// A static export has the size of its batch as a plain number, which nothing tells from any other. Throws InputError
/// where the result may depend on such a number.
void check_static_batch(const Call& call, const Tensor& result);

/// Runs the rule on operands whose batch has become a padded axis, or refuses an op for which the padding would count.
Results across_batch(const Call& call, const std::map<int, Tensor>& values, const Rule& rule);

void add_activations(Table& table);
void add_attention(Table& table);
void add_convolutions(Table& table);
void add_elementwise(Table& table);
void add_factories(Table& table);
void add_grids(Table& table);
void add_indexing(Table& table);
void add_losses(Table& table);
void add_norms(Table& table);
void add_pools(Table& table);
void add_products(Table& table);
void add_random(Table& table);
void add_rearranging(Table& table);
void add_recurrent(Table& table);
void add_reductions(Table& table);
void add_resampling(Table& table);
void add_scatters(Table& table);
void add_views(Table& table);

// What several families share.
// A loss's reductions, as ATen numbers them.
inline constexpr int64_t kNoReduction = 0;
inline constexpr int64_t kMeanReduction = 1;

using X = const Scalars&;
using Operands = const std::vector<Operand>&;

/// A formula of one tensor, in floats. With `own`, snug's op for it.
Tensor unary(const std::string& name, const Tensor& x, const Formula& formula, Value (*own)(Value) = nullptr);
/// The nearest whole number, and of two the even one.
Scalar to_even(const Scalar& x);
Scalar log_add_exp(const Scalar& a, const Scalar& b);
Tensor dropout(const Call& call, const Tensor& x, double rate);
Tensor flip(const Tensor& x, int axis);
/// Along the axis, the places of the `count` elements from the rank `first` on. Equal ones keep their order.
Tensor places_of_ranks(const Tensor& values, int axis, bool descending, int64_t first, int64_t count);
/// The first place at which `x` is `best`.
Tensor first_place_of(const Tensor& x, const Tensor& best, int axis);
/// The p-norm over the axes, which stay.
Tensor vector_norm(const Tensor& x, const std::vector<int>& axes, double order);
/// The largest or smallest, with the gradient shared among equals. The axes stay.
Tensor amax(const Tensor& x, const std::vector<int>& axes, bool largest = true);
/// The axis stays.
Tensor product(const Tensor& x, int axis);
Tensor cumulative_sum(const Tensor& x, int axis);
/// Writes or adds `values` at the places that `index` names along the axis.
Tensor scattered_into(const Tensor& x, int axis, const Tensor& index, const Tensor& values, bool adds);
/// Applies an op for [N,C,sides...] that keeps channels apart to the last axes of `x`, which become those of `shape`.
Tensor on_planes(const Tensor& x, int sides, const Shape& shape, const std::function<Value(Value)>& op);
/// Place i along the axis becomes the sum over j of `weights[i * extent + j]` times place j.
Tensor mix_along(const Tensor& x, int axis, std::vector<double> weights);

}  // namespace snug::pt2
