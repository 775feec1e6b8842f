// The cases of the ops that losses are written with.

#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

template <typename Function>
auto of_one(Function function) {
  return [=](const Scope&, const Values& x) { return function(x[0]); };
}

template <typename Function>
auto of_two(Function function) {
  return [=](const Scope&, const Values& x) { return function(x[0], x[1]); };
}

// `function` of the input and a parameter.
template <typename Function>
auto weighted(const Shape& shape, Function function) {
  return [=](const Scope& s, const Values& x) { return function(x[0], s.parameter("p", shape, Init::normal(1))); };
}

// `function` of the input and labels.
template <typename Function>
auto labelled(const Shape& shape, Function function) {
  return [=](const Scope& s, const Values& x) { return function(x[0], s.input("labels", shape, DType::i64)); };
}

Value positive(Value x) { return x * x + 0.5; }

// Each comparison at its own power of two, on labels, where ties are common.
Value compared(Value x, Value labels) {
  const Value order = (labels < 1) + 2 * (labels <= 1) + 4 * (labels > 1) + 8 * (labels >= 2);
  return gather(x, 1, labels) * (order + 16 * equal(labels, 1) + 32 * not_equal(labels, 0));
}

Value given_values(const Scope& s, const Values& x) {
  const std::vector<float> values{1, -2, 3, 4, -5, 6, 7, 8, -9, 10, 11, 12};
  return x[0] * s.constant({1, 2, 3, 2}, values) + s.parameter("p", {1, 2, 3, 2}, Init::values(values));
}

Value everything(Value x, Value p) {
  return where(x > p, silu(x) / positive(p), log_softmax(x - p)) * sum(softmax(tanh(x), -1), {1}, true);
}

}  // namespace

std::vector<OpCase> math_op_cases() {
  return {
      {"numbers", {{11}}, of_one([](Value x) { return (1 - x) / 2 + 3 / positive(-x) * 0.25 - 7; })},
      {"subtract", {{3, 5, 3}, {3, 1, 1}}, of_two(subtract)},
      {"subtract_from_parameter", {{3, 4, 5}}, weighted({3, 1, 1}, [](Value x, Value p) { return p - x; })},
      {"divide", {{4, 1, 3}, {1, 5, 3}}, of_two([](Value a, Value b) { return a / positive(b); })},
      {"divide_by_parameter", {{3, 16}}, weighted({16}, [](Value x, Value p) { return x / positive(p); })},
      {"pow", {{9}, {9}}, of_two([](Value a, Value b) { return pow(positive(a), b); })},
      {"pow_numbers", {{9}}, of_one([](Value x) { return pow(x, 2) + pow(x, 3) + pow(x, 0) + pow(2, x); })},
      {"exp", {{19}}, of_one([](Value x) { return exp(x); })},
      {"log", {{19}}, of_one([](Value x) { return log(positive(x)); })},
      {"sqrt", {{19}}, of_one([](Value x) { return sqrt(positive(x)); })},
      {"abs", {{19}}, of_one([](Value x) { return abs(x); })},
      {"sigmoid", {{19}}, of_one(sigmoid)},
      {"tanh", {{19}}, of_one([](Value x) { return tanh(x); })},
      {"silu", {{3, 4, 5}}, of_one(silu)},
      {"minimum", {{13}, {13}}, of_two(minimum)},
      {"maximum", {{13}}, weighted({}, [](Value x, Value p) { return maximum(p, x) + maximum(x, 0.25); })},
      {"ties", {{13}}, of_one([](Value x) { return minimum(x, x) + 2 * maximum(x, x); })},
      {"clamp", {{23}}, of_one([](Value x) { return clamp(x, -0.5, 0.75) + 2 * clamp(x, 0); })},
      {"clamp_tensors", {{23}, {23}, {23}}, [](const Scope&, const Values& x) { return clamp(x[0], x[1], x[2]); }},
      {"compare", {{4}}, labelled({9}, compared)},
      {"where", {{2, 7}, {1, 7}}, of_two([](Value a, Value b) { return where(a > b, a, 3 * b) + where(b < 0, 2, a); })},
      // Finite differences see through a detach, so this one stops the gradient of a term that is always 0.
      {"detach", {{9}, {9}}, of_two([](Value a, Value b) { return a * b + a * detach(b - detach(b)); })},
      {"given_values", {{2, 3, 2}}, given_values},
      {"keep_axes", {{3, 4, 5}}, of_one([](Value x) {
         return x * sum(x, {1}, true) - mean(x, {2, 3}, true);
       })},
      {"batch_sums", {{6}}, of_one([](Value x) { return (x - mean(x, {0})) / (1 + sum(x * x)); })},
      {"softmax", {{5, 3, 4}}, of_one([](Value x) { return softmax(x); })},
      {"softmax_rows", {{3, 37, 2}}, of_one([](Value x) { return softmax(x, 2); })},
      {"softmax_warp", {{7, 197}}, of_one([](Value x) { return softmax(x, -1); }), 3, false, true},
      {"softmax_long", {{3, 300}}, of_one([](Value x) { return softmax(x, -1); }), 3, false, true},
      {"log_softmax", {{45}}, of_one([](Value x) { return log_softmax(x); })},
      {"gather", {{5, 3, 4}}, labelled({2, 3, 4}, [](Value x, Value labels) { return gather(x, 1, labels); })},
      {"gather_rows", {{3, 2}}, labelled({7, 2}, [](Value x, Value labels) { return gather(x, -2, labels); })},
      {"gather_long", {{53, 2}}, labelled({61, 2}, [](Value x, Value labels) { return gather(x, 1, labels); })},
      {"gather_large",
       {{128, 2304}},
       labelled({47, 2304}, [](Value x, Value labels) { return gather(x, 1, labels); }),
       3,
       false,
       true},
      {"gather_table",
       {{2, 3}},
       [](const Scope& s, const Values& x) {
         return x[0] * gather(s.parameter("p", {4}, Init::normal(1)), 0, s.input("labels", {2, 3}, DType::i64));
       }},
      {"one_hot", {{3, 4, 5}}, labelled({3, 4}, [](Value x, Value labels) { return x * one_hot(labels, 5); })},
      {"one_hot_pixels", {{5, 3, 4}}, labelled({3, 4}, [](Value x, Value y) { return x * one_hot(y, 5, 1, 2); })},
      {"reshape", {{6, 2, 5}}, of_one([](Value x) {
         return reshape(x, {x.shape()[0], 4, -1, 3});
       })},
      {"slice", {{5, 2, 6}}, of_one([](Value x) { return slice(slice(x, 1, 1, 3), -1, -4, -1); })},
      {"mse", {{3, 4}, {3, 4}}, of_two([](Value a, Value b) { return mse_loss(a, b); })},
      {"binary_cross_entropy", {{17}, {17}}, of_two([](Value a, Value b) {
         return binary_cross_entropy_with_logits(30 * a, sigmoid(b), Reduction::none);
       })},
      {"math_large", {{43, 37, 35}}, weighted({43, 1, 1}, everything), 3, false, true},
  };
}

}  // namespace snug::testing
