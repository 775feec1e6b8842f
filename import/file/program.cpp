#include "snug/import/file/program.h"

#include <algorithm>

namespace snug::pt2 {

Kind Meta::kind() const {
  if (type == ScalarType::boolean) return Kind::boolean;
  return type >= ScalarType::u8 && type <= ScalarType::i64 ? Kind::integer : Kind::real;
}

bool Meta::contiguous() const {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] > 1 && strides[axis] != stride) return false;
  }
  return true;
}

const Argument* Statement::find(std::string_view name) const {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  return found != arguments.end() && found->given() ? &*found : nullptr;
}

double Statement::number(std::string_view name, double otherwise) const {
  const Argument* argument = find(name);
  return argument && argument->numbers.size() == 1 ? argument->numbers[0].value : otherwise;
}

int Statement::tensor(size_t place) const {
  return place < arguments.size() && arguments[place].tensors.size() == 1 ? arguments[place].tensors[0] : -1;
}

int Program::add_value(Meta meta) {
  values.push_back(std::move(meta));
  return static_cast<int>(values.size()) - 1;
}

std::vector<const Statement*> Program::makers() const {
  std::vector<const Statement*> made_by(values.size());
  for (const Statement& statement : statements) {
    for (const int output : statement.outputs) made_by[output] = &statement;
  }
  return made_by;
}

bool is_among(std::string_view name, std::string_view words) {
  for (size_t start = 0; start < words.size();) {
    const size_t end = std::min(words.find(' ', start), words.size());
    if (words.substr(start, end - start) == name) return true;
    start = end + 1;
  }
  return false;
}

}  // namespace snug::pt2
