#include "tests/support/fixtures.h"

#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/random.h"

namespace snug::testing {

std::string temporary(const std::string& name) {
  struct Folder {
    Folder() { std::filesystem::create_directories(path); }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }

    std::filesystem::path path = ::testing::TempDir() + "snug-" + std::to_string(getpid());
  };
  static const Folder folder;
  return folder.path / name;
}

uint64_t setting(const char* name, uint64_t usual) {
  return std::getenv(name) ? std::stoull(std::getenv(name)) : usual;
}

bool has_gpu() { return open_device("auto").is_gpu(); }

Trainer OnEachDevice::make_trainer(const Model& model, const Optimizer& optimizer, PlanOptions options,
                                   const TrainerOptions& start) {
  if (options.precision == Precision::automatic) options.precision = Precision::fp32;
  options.check = true;
  return {make_plan(model, optimizer, device(), options), device(), start};
}

OwnedBatch& OwnedBatch::floats(const std::string& name, const Shape& shape, std::vector<float> values) {
  float_tensors[name] = {shape, std::move(values)};
  return *this;
}

OwnedBatch& OwnedBatch::labels(const std::string& name, const Shape& shape, std::vector<int64_t> values) {
  label_tensors[name] = {shape, std::move(values)};
  return *this;
}

OwnedBatch OwnedBatch::random(const std::vector<Field>& fields, int64_t samples, uint64_t seed) {
  OwnedBatch batch;
  for (const Field& field : fields) {
    Shape shape = field.sample_shape;
    shape.insert(shape.begin(), samples);
    const uint64_t key = random_key(seed, field.name);
    if (field.dtype == DType::f32) {
      batch.floats(field.name, shape, normal_values(element_count(shape), key));
      continue;
    }
    std::vector<int64_t> labels(element_count(shape));
    for (size_t i = 0; i < labels.size(); ++i) {
      labels[i] = i % 5 == 2 ? field.ignored_label
                             : static_cast<int64_t>(random_bits(key, i) % (field.classes > 0 ? field.classes : 2));
    }
    batch.labels(field.name, shape, labels);
  }
  return batch;
}

OwnedBatch::operator Batch() const {
  Batch batch;
  for (const auto& [name, array] : float_tensors) batch.emplace(name, TensorView(array.values, array.shape));
  for (const auto& [name, labels] : label_tensors) batch.emplace(name, TensorView(labels.second, labels.first));
  return batch;
}

Tensors weights_of(const Trainer& trainer) {
  Tensors weights;
  for (const std::string& name : trainer.weight_names()) weights[name] = trainer.weight(name).values;
  return weights;
}

std::vector<float> normal_values(int64_t count, uint64_t key) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = random_normal(key, i);
  return values;
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double size = 1e-60;
  // This is not optimised, and sees whole models, so the loop calls nothing.
  const float* end = actual.data() + actual.size();
  for (const float *a = actual.data(), *e = expected.data(); a != end; ++a, ++e) {
    const double right = *e;
    difference += (*a - right) * (*a - right);
    size += right * right;
  }
  return std::isnan(difference) ? INFINITY : std::sqrt(difference / size);
}

void expect_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, values] : expected) EXPECT_LE(relative_error(actual.at(name), values), tolerance) << name;
}

::testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "'" << text << "' lacks '" << part << "'";
}

Plan plan_with_link(const Model& model, const Optimizer& optimizer, const Device& device, const PlanOptions& options) {
  DeviceProfile profile = DeviceImpl::of(device).profile();
  if (!profile.gpu) profile.link_bytes_per_second = 1e9;
  profile.overhead_bytes_per_launch = 0;             // which would outweigh a test's small tensors
  if (profile.gpu) profile.overhead_bytes += 1_GiB;  // above what start-up holds, so that the arena decides the peak
  return plan_request({model, optimizer, options, profile});
}

Model loss_model(const std::function<Value(const Scope&)>& loss) {
  return Model([loss](const Scope& root) { return ModelResult{.losses = {{"loss", loss(root)}}}; });
}

}  // namespace snug::testing
