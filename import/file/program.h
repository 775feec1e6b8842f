#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snug/runtime/ir/shape.h"

// An exported graph as plain data. Values are numbered, and every size is the one that it had in the example.
namespace snug::pt2 {

enum class Kind : uint8_t { boolean, integer, real };

/// As PyTorch's schema numbers them. It has more, which snug lacks.
enum class ScalarType : uint8_t { other, u8, i8, i16, i32, i64, f16, f32, f64, boolean = 12, bf16 };

/// What the file says of a tensor.
struct Meta {
  Shape shape;
  Shape strides;
  int64_t offset = 0;
  ScalarType type = ScalarType::f32;
  bool requires_grad = false;
  std::vector<int> batch_axes;  // those whose extent follows a dynamic batch
  bool complex = false;         // it is then described as real, with one more axis of 2
  bool sized_by_data = false;
  bool out_of_proportion = false;  // one of those extents is no multiple of the batch, as N - 1 and N * N are not

  Kind kind() const;
  bool contiguous() const;
};

struct Number {
  /// How it changes with the size of the batch.
  enum class Growth : uint8_t { none, proportional, other, from_data };
  double value = 0;
  Kind kind = Kind::integer;
  Growth growth = Growth::none;
};

/// None, a text, or one or more tensors or numbers.
struct Argument {
  std::string name;
  std::vector<int> tensors;  // -1 for a None in a list
  std::vector<Number> numbers;
  std::string text;

  bool given() const { return !tensors.empty() || !numbers.empty() || !text.empty(); }
};

struct Statement {
  std::string op;  // "add_" for aten.add_.Tensor
  std::vector<Argument> arguments;
  std::vector<int> outputs;  // the tensors, with lists flattened
  std::string scope;         // the module's path
  std::string line;          // of the user's code
  bool no_grad = false;
  bool own_gradient = false;  // it seems to lie in an autograd.Function

  /// Null for one that is left out or None.
  const Argument* find(std::string_view name) const;
  double number(std::string_view name, double otherwise) const;
  /// The tensor that the argument at `place` is, or -1.
  int tensor(size_t place) const;
};

/// A value that no statement makes.
struct Source {
  enum class Role : uint8_t { input, parameter, buffer, constant };
  Role role = Role::input;
  int value = 0;
  std::string name;
  bool saved = false;  // it is in the state dict
};

struct NamedResult {
  std::string name;
  int value = 0;
};

struct Program {
  std::vector<Meta> values;
  std::vector<Source> sources;
  std::vector<Statement> statements;
  std::vector<NamedResult> outputs;
  std::vector<NamedResult> writes;  // what a call leaves in buffers
  int64_t batch = 1;                // of the example
  bool dynamic_batch = false;
  /// Every size is for the batch that is traced, whose samples the ops may then mix.
  bool whole_batch = false;

  int add_value(Meta meta);
  /// For a dynamic batch: makes it a program for a whole batch of this size.
  void resize_batch(int64_t samples);
  /// By value: the statement that makes it, or null.
  std::vector<const Statement*> makers() const;
};

inline Argument tensor_argument(std::string name, int value) { return {std::move(name), {value}}; }
inline Argument number_argument(std::string name, double value) { return {std::move(name), {}, {{value}}}; }

/// Whether `name` is one of the words, which spaces separate.
bool is_among(std::string_view name, std::string_view words);

}  // namespace snug::pt2
