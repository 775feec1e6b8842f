#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>

#include "snug/snug.h"

namespace snug::testing {

bool has_gpu();
/// A path in a folder of this process's own, which goes when the process ends.
std::string temporary(const std::string& name);
/// A number from the environment, for the long form of a test.
uint64_t setting(const char* name, uint64_t usual);

/// Runs a test on the CPU and on the GPU, where it is skipped if there is none.
class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !has_gpu()) GTEST_SKIP() << "no GPU";
  }
  static Device device() { return open_device(GetParam()); }
  /// Plans in the checking mode, and in FP32 unless the options say otherwise.
  static Trainer make_trainer(const Model& model, const Optimizer& optimizer, PlanOptions options,
                              const TrainerOptions& start = {});
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define SNUG_TEST_ON_EACH_DEVICE(Suite)                                      \
  using Suite = ::snug::testing::OnEachDevice;                               \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, ::testing::Values("cpu", "cuda"), \
                           [](const auto& parameter) { return parameter.param; })
// NOLINTEND(bugprone-macro-parentheses)

/// A batch that owns its values.
class OwnedBatch {
 public:
  OwnedBatch& floats(const std::string& name, const Shape& shape, std::vector<float> values);
  OwnedBatch& labels(const std::string& name, const Shape& shape, std::vector<int64_t> values);
  /// Normal floats and uniform labels. A sample's values do not depend on how many follow it.
  static OwnedBatch random(const std::vector<Field>& fields, int64_t samples, uint64_t seed);

  operator Batch() const;

  std::map<std::string, Array> float_tensors;
  std::map<std::string, std::pair<Shape, std::vector<int64_t>>> label_tensors;
};

using Tensors = std::map<std::string, std::vector<float>>;

Tensors weights_of(const Trainer& trainer);
std::vector<float> normal_values(int64_t count, uint64_t key);

/// ||actual - expected|| / ||expected||, and infinite if either holds a NaN or their sizes differ.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected);
/// Expects the same names, and each tensor within the relative tolerance. 0 asks for equal values.
void expect_close(const Tensors& actual, const Tensors& expected, double tolerance);

/// The text of the `Failure` that `action` throws, or "no error".
template <typename Failure = InputError, typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Failure& error) {
    return error.what();
  }
  return "no error";
}

::testing::AssertionResult contains(const std::string& text, const std::string& part);

/// Plans as `make_plan` does, but gives the CPU a link to a "host" too, so that offloading runs where there is no GPU.
Plan plan_with_link(const Model& model, const Optimizer& optimizer, const Device& device, const PlanOptions& options);

/// A model of one loss.
Model loss_model(const std::function<Value(const Scope&)>& loss);

}  // namespace snug::testing
