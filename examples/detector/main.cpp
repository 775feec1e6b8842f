// An FCOS-style detector: ResNet-50, a feature pyramid, and focal and GIoU losses written from ops. It learns to find
// rectangles in pictures of 800x1333 and 1333x800, at batch 2 in 2 GiB.
//
//   detector cuda 600         trains for so many steps
//   detector h100             only plans
//   detector cpu 300 small    a toy backbone at 48x80 and 80x48

#include <snug/snug.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>

#include "model.h"

using namespace fcos;
using namespace snug;

namespace {

// Red, green and blue rectangles on grey, in landscape and portrait pictures.
class Rectangles : public Dataset {
 public:
  explicit Rectangles(int64_t size) : size_(size) {}

  int64_t size() const override { return size_; }
  Size2 sample_size(int64_t index) const override { return index % 2 == 0 ? Size2{3, 5} : Size2{5, 3}; }

  void read(int64_t /*index*/, const Sample& sample) const override {
    const Shape& shape = sample.field("inputs").sample_shape;
    const Size2 size{shape[1], shape[2]};
    std::mt19937_64 random(sample.random_key());
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
    std::ranges::fill(sample.bytes("inputs"), 64 + below(64));
    std::ranges::fill(sample.integers("labels"), kBackground);
    std::ranges::fill(sample.floats("boxes"), 1);
    std::ranges::fill(sample.floats("centres"), 0);
    // Each is smaller than the one before, and lies over it.
    for (int64_t side = std::min(size.height, size.width) / 2, left = 1 + below(3); left > 0; --left, side /= 2) {
      const int64_t height = side + below(side / 2);
      const int64_t width = side + below(side / 2);
      const Box box{below(size.height - height), below(size.width - width), height, width, below(kClasses)};
      draw(box, size, sample.bytes("inputs"));
      assign(box, size, sample);
    }
  }

 private:
  struct Box {
    int64_t top, left, height, width, label;
  };

  static void draw(const Box& box, Size2 size, std::span<uint8_t> planes) {
    for (int64_t channel = 0; channel < 3; ++channel) {
      for (int64_t y = box.top; y < box.top + box.height; ++y)
        std::fill_n(&planes[(channel * size.height + y) * size.width + box.left], box.width,
                    channel == box.label ? 220 : 30);
    }
  }

  // A location inside the box learns it if the furthest side is 4 to 8 strides away, or beyond that at the end levels.
  static void assign(const Box& box, Size2 size, const Sample& sample) {
    const std::span<int64_t> labels = sample.integers("labels");
    const std::span<float> boxes = sample.floats("boxes");
    int64_t location = 0;
    for (const int64_t stride : kStrides) {
      for (int64_t y = 0; y < size.height; y += stride) {
        for (int64_t x = 0; x < size.width; x += stride, ++location) {
          const std::array sides{x - box.left, y - box.top, box.left + box.width - x, box.top + box.height - y};
          const auto [least, most] = std::ranges::minmax(sides);
          if (least <= 0 || (most <= 4 * stride && stride != kStrides.front()) ||
              (most > 8 * stride && stride != kStrides.back()))
            continue;
          labels[location] = box.label;
          for (size_t i = 0; i < sides.size(); ++i)
            boxes[i * labels.size() + location] = static_cast<float>(sides[i]) / static_cast<float>(stride);
          const auto balance = [](int64_t a, int64_t b) {
            return static_cast<float>(std::min(a, b)) / static_cast<float>(std::max(a, b));
          };
          sample.floats("centres")[location] = std::sqrt(balance(sides[0], sides[2]) * balance(sides[1], sides[3]));
        }
      }
    }
  }

  int64_t size_;
};

// In how many of 100 new pictures the most confident detection has the right class, and an IoU above 0.5.
int count_found(Trainer& trainer) {
  int found = 0;
  for (const Batch& batch : Loader(std::make_shared<Rectangles>(100), trainer, {.seed = 1})) {
    const auto outputs = trainer.predict(batch);
    const Array& scores = outputs.at("scores");
    const int64_t each = scores.shape[1] * scores.shape[2];
    for (auto first = scores.values.begin(); first != scores.values.end(); first += each)
      found += outputs.at("hits").values[std::max_element(first, first + each) - scores.values.begin()] > 0 ? 1 : 0;
  }
  return found;
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device = open_device(argc > 1 ? argv[1] : "auto", {.exclusive = true});
  const int64_t steps = argc > 2 ? std::stoll(argv[2]) : 600;
  const Settings settings = argc > 3 ? Settings{true, {48, 80}, 32, 1} : Settings();
  const Size2 size = settings.size;
  const Model model = any_of({detector(settings, size), detector(settings, {size.width, size.height})});

  const AdamW adamw{.lr = 5e-4, .schedule = Schedule::cosine(steps, steps / 10), .clip = 10};
  // Two pictures are too few for batch statistics.
  const Plan plan = make_plan(model, adamw, device, {.batch = 2, .budget = 2_GiB, .freeze_norm = true});
  std::cout << report(plan);
  if (device.is_profile()) return 0;

  Trainer trainer(plan, device);
  // With no statistics to tame them, residual branches must start at zero.
  for (const std::string& name : trainer.weight_names()) {
    if (name.ends_with("bn3.weight")) trainer.set_weight(name, std::vector<float>(trainer.weight(name).values.size()));
  }
  std::cout << "\nBefore: found " << count_found(trainer) << " of 100\n";
  Loader batches(std::make_shared<Rectangles>(1000), trainer, {.batches = steps});
  const TrainingTime time = train(trainer, batches, [](int64_t number, const Step& step) {
    if (number % 50 == 1) std::cout << "step " << number << ": loss " << step.loss() << '\n';
  });
  std::cout << "After: found " << count_found(trainer) << " of 100\n"
            << time.step_ms << " ms a step, in " << format_bytes(trainer.memory().measured_peak_bytes) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
