#include "snug/train/check/check_op.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/check/op_trial.h"

namespace snug {
namespace {

using Results = OpTrial::Results;

// Relative to a tensor's norm.
constexpr double kRounding = 1e-4;
constexpr double kFp16Rounding = 2e-2;
constexpr double kBf16Rounding = 8 * kFp16Rounding;
constexpr double kDifferencing = 1e-2;

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::multiplies<double>());
}

// Without the first or the last `count` places of an axis of a row-major tensor.
std::vector<float> cropped(const std::vector<float>& values, const Shape& shape, int axis, int64_t count, bool front) {
  const int64_t inner = element_count(Shape(shape.begin() + axis + 1, shape.end()));
  std::vector<float> kept;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t place = i / inner % shape[axis];
    if (front ? place >= count : place < shape[axis] - count) kept.push_back(values[i]);
  }
  return kept;
}

class Checker {
 public:
  Checker(const OpTrial& trial, const Device& device) : trial_(trial), device_(device), plain_(trial.run(device, {})) {}

  const Results& results() const { return plain_; }

  void check_claims() const {
    for (const auto& [name, result] : plain_) {
      if (!std::isfinite(dot(result.values, result.values))) {
        report(fmt::format("the {} is not finite; is all of it written, and are the inputs in range?", name));
      }
    }
    expect(trial_.run(device_, {}), plain_, 0, "when it runs again");
    check_in_place();
    for (const auto& [axis, reach] : trial_.op.reach) {
      for (const bool front : {true, false}) check_reach(axis, reach, front);
    }
    if (trial_.op.samples == SampleUse::independent)
      expect(one_at_a_time(), plain_, kRounding, "when samples run one at a time");
    constexpr int64_t kFewer = OpTrial::kSamples - 1;
    expect(trial_.run(device_, {.samples = kFewer, .padding = 1}), trial_.run(device_, {.samples = kFewer}), kRounding,
           "when the batch is padded");
    if (trial_.op.fp16) expect(trial_.run(device_, {.precision = Precision::fp16}), plain_, kFp16Rounding, "in FP16");
    if (trial_.op.bf16) expect(trial_.run(device_, {.precision = Precision::bf16}), plain_, kBf16Rounding, "in BF16");
  }

  void check_gradient(size_t input) const {
    const std::string name = OpTrial::gradient_name(input);
    const std::vector<float>& gradient = plain_.at(name).values;
    for (uint64_t attempt = 0; attempt < 3; ++attempt) {
      std::vector<float> direction(gradient.size());
      for (size_t i = 0; i < direction.size(); ++i) direction[i] = random_normal(random_key(attempt, name), i);
      const double claimed = dot(gradient, direction);
      double measured = 0;
      // A long step may cross a kink, and a short one may drown in rounding, so any that agrees will do.
      const auto agrees = [&](float step) {
        step *= trial_.inputs[input].high - trial_.inputs[input].low;
        measured = (probed(input, direction, step) - probed(input, direction, -step)) / (2 * step);
        return std::abs(measured - claimed) <= kDifferencing * std::sqrt(dot(gradient, gradient));
      };
      if (!agrees(5e-5F) && !agrees(5e-3F) && !agrees(5e-4F)) {
        report(fmt::format("the {} gives a slope of {:.4g} where finite differences give {:.4g}", name, claimed,
                           measured));
      }
    }
  }

  void expect(const Results& actual, const Results& expected, double tolerance, std::string_view when) const {
    for (const auto& [name, result] : actual) {
      const std::vector<float>& right = expected.at(name).values;
      std::vector<float> error = result.values;
      if (error.size() != right.size()) report(fmt::format("the {} has another size {}", name, when));
      std::transform(error.begin(), error.end(), right.begin(), error.begin(), std::minus());
      const double share = std::sqrt(dot(error, error) / (dot(right, right) + 1e-60));
      if (!(share <= tolerance)) report(fmt::format("the {} is off by {:.2g} of its norm {}", name, share, when));
    }
  }

 private:
  [[noreturn]] void report(const std::string& problem) const {
    fail("{} on {}: {}", trial_.op.name, device_.name(), problem);
  }

  // The forward pass alone keeps no input for later, so there the planner takes up each claim.
  void check_in_place() const {
    for (const int input : trial_.op.in_place) {
      OpTrial one = trial_;
      one.op.in_place = {input};
      expect(one.run(device_, {.in_place = true, .gradients = false}), plain_, 0,
             fmt::format("when it overwrites input {}", input));
    }
    expect(trial_.run(device_, {.in_place = true}), plain_, 0, "when its gradient's ops work in place");
  }

  // With one end of the inputs cut off, the output may change only within the reach of that end.
  void check_reach(int axis, int64_t reach, bool front) const {
    std::vector<Shape> shapes;
    for (const OpInput& input : trial_.inputs) {
      Shape& shape = shapes.emplace_back(input.shape);
      if (!input.shared) shape.insert(shape.begin(), OpTrial::kSamples);
    }
    Shape result = trial_.op.shape ? trial_.op.shape(shapes) : shapes[0];
    const int64_t steps = std::min(shapes[0][axis], result[axis]);
    const int64_t read = shapes[0][axis] / steps;
    const int64_t made = result[axis] / steps;
    const int64_t margin = ceil_div(reach, read);
    if (steps < margin + 2) report(fmt::format("the inputs are too short to try its reach along axis {}", axis));
    OpTrial shorter = trial_;
    for (size_t i = 0; i < shapes.size(); ++i) {
      if (trial_.inputs[i].shared) continue;
      if (axis >= std::ssize(shapes[i]) || shapes[i][axis] != steps * read || result[axis] != steps * made)
        report(fmt::format("it declares a reach along axis {}, on which its tensors do not line up", axis));
      shorter.values[i] = cropped(trial_.values[i], shapes[i], axis, read, front);
      shorter.inputs[i].shape[axis - 1] -= read;
    }
    const Results whole{{"output", {cropped(plain_.at("output").values, result, axis, (margin + 1) * made, front)}}};
    result[axis] -= made;
    const std::vector<float> tile = shorter.run(device_, {.gradients = false}).at("output").values;
    expect({{"output", {cropped(tile, result, axis, margin * made, front)}}}, whole, kRounding,
           fmt::format("in a tile along axis {}, past its reach", axis));
  }

  Results one_at_a_time() const {
    Results all = trial_.run(device_, {.samples = 1});
    for (int64_t sample = 1; sample < OpTrial::kSamples; ++sample) {
      for (const auto& [name, part] : trial_.run(device_, {.first = sample, .samples = 1})) {
        std::vector<float>& values = all.at(name).values;
        if (part.per_sample) {
          values.insert(values.end(), part.values.begin(), part.values.end());
        } else {
          std::transform(values.begin(), values.end(), part.values.begin(), values.begin(), std::plus());
        }
      }
    }
    return all;
  }

  double probed(size_t input, const std::vector<float>& direction, float distance) const {
    OpTrial moved = trial_;
    for (size_t i = 0; i < direction.size(); ++i) moved.values[input][i] += distance * direction[i];
    const std::vector<float> output = moved.run(device_, {.gradients = false}).at("output").values;
    double total = 0;
    for (int64_t i = 0; i < std::ssize(output); ++i) total += static_cast<double>(output[i]) * OpTrial::probe(i);
    return total;
  }

  const OpTrial& trial_;
  Device device_;
  Results plain_;
};

}  // namespace

void check_op(const CustomOp& op, const std::vector<OpInput>& inputs, const Device& device) {
  OpTrial trial(op, inputs);
  // With no samples among its inputs, an op claims nothing about them.
  if (std::all_of(inputs.begin(), inputs.end(), [](const OpInput& input) { return input.shared; })) {
    trial.op.samples = SampleUse::mixed;
  }
  const Checker cpu(trial, open_device("cpu"));
  cpu.check_claims();
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (trial.has_gradient(input)) cpu.check_gradient(input);
  }
  if (!device.is_gpu()) return;
  const Checker gpu(trial, device);
  gpu.check_claims();
  gpu.expect(gpu.results(), cpu.results(), kRounding, "against the CPU's");
}

}  // namespace snug
