#include "snug/import/file/program.h"

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"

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

void Program::resize_batch(int64_t samples) {
  for (Meta& meta : values) {
    const bool was_contiguous = meta.contiguous();
    auto elements = static_cast<double>(std::max<int64_t>(element_count(meta.shape), 1));
    for (const int axis : meta.batch_axes) {
      elements *= static_cast<double>(samples) / static_cast<double>(batch);
      if (elements > static_cast<double>(kMostElements)) reject("a batch of {} makes a tensor too large", samples);
      meta.out_of_proportion |= meta.shape[axis] % batch != 0;
      meta.shape[axis] = (meta.shape[axis] + batch - 1) / batch * samples;
    }
    int64_t stride = 1;
    for (size_t axis = meta.shape.size(); was_contiguous && axis-- > 0; stride *= meta.shape[axis])
      meta.strides[axis] = stride;
  }
  for (Statement& statement : statements) {
    for (Argument& argument : statement.arguments) {
      for (Number& number : argument.numbers) {
        if (number.growth == Number::Growth::proportional)
          number.value = number.value / static_cast<double>(batch) * static_cast<double>(samples);
      }
    }
  }
  batch = samples;
  whole_batch = true;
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
