// One call gives your own model and data set every subcommand.
//
//   own_command train --size 16 --batch 32 --epochs 3 --budget 100MiB

#include <snug/snug.h>

#include <random>

using namespace snug;

Model small_net(const ModelSettings& settings) {
  const auto network = [classes = settings.classes](const Scope& s, Value x) {
    x = relu(batch_norm(s / "bn", conv2d(s / "conv", x, {.channels = 8, .kernel = 3, .padding = 1})));
    return linear(s / "fc", dropout(s / "drop", flatten(global_avg_pool2d(x)), 0.1F), {.features = classes});
  };
  return classifier({3, settings.size.height, settings.size.width}, network, DType::f32, settings.loss);
}

// For a tensor file of signals, [channels,length], whose "labels" are numbers to predict.
Model signal_net(const ModelSettings& settings) {
  return Model([settings](const Scope& s) {
    const Value x = conv1d(s / "conv", s.input("inputs", settings.input_shape), {.channels = 8, .kernel = 3});
    const Value values = linear(s / "fc", flatten(global_avg_pool1d(relu(x))), {.features = settings.classes});
    return ModelResult{{{"values", values}}, {{"loss", mse_loss(values, s.input("labels", {settings.classes}))}}};
  });
}

// Noisy stripes.
class Stripes : public Dataset {
 public:
  explicit Stripes(int64_t size) : size_(size) {}

  int64_t size() const override { return size_; }
  int64_t classes() const override { return 2; }
  std::vector<std::string> class_names() const override { return {"upright", "level"}; }
  void read(int64_t index, const Sample& sample) const override {
    std::mt19937_64 random(sample.random_key());
    std::normal_distribution<float> noise;
    const int64_t period = index % 2 == 0 ? 1 : sample.field("inputs").sample_shape[2];
    int64_t place = 0;
    for (float& value : sample.floats("inputs")) value = static_cast<float>(place++ / period % 2) + noise(random) / 4;
    sample.integers("labels")[0] = index % 2;
  }

 private:
  int64_t size_;
};

int main(int argc, char** argv) {
  const auto stripes = [](const ImageOptions& /*options*/) {
    return Data{std::make_shared<Stripes>(1000), std::make_shared<Stripes>(100)};
  };
  return run_command(
      argc, argv, {.models = {{"small_net", small_net}, {"signal_net", signal_net}}, .data = {{"stripes", stripes}}});
}
