#include "tests/support/random_model.h"

#include "snug/runtime/random.h"

namespace snug::testing {
namespace {

class RandomNetwork {
 public:
  RandomNetwork(uint64_t seed, bool batch_norms, Scope root)
      : seed_(seed), batch_norms_(batch_norms), root_(std::move(root)) {}

  Value build(Value x) {
    channels_ = std::array{5, 8, 16}[draw(3)];
    values_ = {conv2d(root_ / "stem", x, {.channels = channels_, .kernel = 3, .padding = 1})};
    for (int layer = 0, layers = 8 + draw(16); layer < layers; ++layer)
      values_.push_back(next(root_ / "layers" / layer));
    const Value features = values_.back() + values_[draw(static_cast<int>(values_.size()))];
    return linear(root_ / "fc", flatten(draw(2) ? global_avg_pool2d(features) : avg_pool2d(features, {})),
                  {.features = 4});
  }

 private:
  int draw(int choices) { return static_cast<int>(random_bits(seed_, draws_++) % choices); }
  Value norm(const Scope& s, Value x) const { return batch_norms_ ? batch_norm(s / "bn", x) : x; }
  Value conv(const Scope& s, Value x, int64_t channels, int kernel) {
    return conv2d(s / "conv", x, {.channels = channels, .kernel = kernel, .padding = kernel / 2, .bias = draw(4) == 0});
  }

  Value next(const Scope& s) {
    const int count = static_cast<int>(values_.size());
    const Value x = values_[count - 1 - (draw(4) == 0 ? draw(count) : 0)];
    const Value other = values_[draw(count)];
    switch (draw(9)) {
      case 0: return relu(norm(s, conv(s, x, channels_, 3)));
      case 1: return relu(norm(s, conv(s, x, channels_, 1)) + other);
      case 2: return conv2d(root_ / "shared", relu(x), {.channels = channels_, .kernel = 3, .padding = 1});
      case 3: return dropout(s, x, 0.25F);
      case 4: return x + relu(x);
      case 5: return x * s.parameter("gate", {channels_, 1, 1}, Init::uniform(1)) + other;
      case 6:
        return max_pool2d(x, {.kernel = 3, .stride = 1, .padding = 1}) * s.parameter("scale", {}, Init::constant(0.5F));
      case 7: return norm(s, x + other);
      default: return conv(s / "narrow", relu(norm(s, conv(s, x, 4 * channels_, 1))), channels_, 1);
    }
  }

  uint64_t seed_;
  bool batch_norms_;
  Scope root_;
  uint64_t draws_ = 0;
  int64_t channels_ = 0;
  std::vector<Value> values_;
};

}  // namespace

Model random_model(uint64_t seed, bool batch_norms) {
  return classifier({3, 12, 10}, [=](const Scope& s, Value x) { return RandomNetwork(seed, batch_norms, s).build(x); });
}

}  // namespace snug::testing
