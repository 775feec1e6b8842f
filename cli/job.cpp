#include "snug/cli/job.h"

#include <charconv>
#include <iostream>

#include "snug/models/resnet.h"
#include "snug/runtime/fail.h"
#include "snug/train/safetensors.h"

namespace snug::cli {
namespace {

namespace fs = std::filesystem;

const std::vector<std::pair<std::string, Model (*)(const models::ResNetOptions&)>> models_by_name{
    {"resnet18", models::resnet18},
    {"resnet34", models::resnet34},
    {"resnet50", models::resnet50},
    {"resnet101", models::resnet101},
    {"resnet152", models::resnet152}};

Size2 parse_size(const std::string& text) {
  const auto side = [&](std::string_view digits) {
    int64_t value = 0;
    if (std::from_chars(digits.begin(), digits.end(), value).ptr != digits.end() || value < 1) {
      reject("--size: '{}' is not a size like 224 or 800x1333", text);
    }
    return value;
  };
  const size_t cross = text.find_first_of("xX");
  if (cross == std::string::npos) return side(text);
  return {side(std::string_view(text).substr(0, cross)), side(std::string_view(text).substr(cross + 1))};
}

Device open_named_device(const Arguments& arguments, Use use) {
  DeviceOptions options{.exclusive = true, .architecture = arguments.architecture};
  if (!arguments.workspace.empty()) options.workspace_limit = parse_bytes(arguments.workspace);
  Device device = open_device(arguments.device, options);
  if (use == Use::running && device.is_profile()) {
    reject("--device {} is a profile for planning and runs nothing; use cuda, cpu or auto", device.name());
  }
  return device;
}

Data open_data(const Arguments& arguments, Use use) {
  constexpr int64_t kSyntheticBatches = 20;
  const std::string& name = arguments.data;
  if (name.empty() && use == Use::planning) return {};
  if (name.empty() || name == "fashion-mnist") return fashion_mnist();
  if (name == "synthetic")
    return synthetic(kSyntheticBatches * std::min<int64_t>(arguments.batch, 1 << 24), arguments.seed);
  std::error_code error;
  if (!fs::exists(name, error))
    reject("--data: '{}' is not fashion-mnist, synthetic, or a file or folder that exists", name);
  return fs::is_directory(name) ? fashion_mnist(name) : tensor_file(name);
}

Size2 choose_size(const Arguments& arguments, const Data& data) {
  const Shape fixed = data.train ? data.train->input_shape() : Shape{};
  if (fixed.empty()) return arguments.size.empty() ? 224 : parse_size(arguments.size);
  if (fixed.size() != 3 || fixed[0] != 3) {
    reject("a sample of '{}' is {}, but {} takes [3,height,width]", arguments.data, to_string(fixed), arguments.model);
  }
  if (arguments.byte_images)
    reject("--byte-images does not apply to '{}', whose floats are used as they are", arguments.data);
  const Size2 size{fixed[1], fixed[2]};
  if (!arguments.size.empty() && parse_size(arguments.size) != size) {
    reject("--size is {}, but '{}' holds images of {}x{}, which are used as they are", arguments.size, arguments.data,
           size.height, size.width);
  }
  return size;
}

int64_t classes_in_weights(const Arguments& arguments) {
  if (arguments.weights.empty()) return 0;
  const SafetensorsFile file(arguments.weights);
  const auto head = file.entries().find("fc.weight");
  return head == file.entries().end() || head->second.shape.empty() ? 0 : head->second.shape[0];
}

int64_t choose_classes(const Arguments& arguments, const Data& data) {
  int64_t needed = 0;
  for (const auto& part : {data.train, data.held_out}) needed = std::max(needed, part ? part->classes() : 0);
  const int64_t saved = classes_in_weights(arguments);
  const int64_t classes = arguments.classes.value_or(saved > 0 ? saved : needed > 0 ? needed : 1000);
  if (classes < needed) reject("the data has labels up to {}, but the model has {} classes", needed - 1, classes);
  return classes;
}

PlanOptions plan_options(const Arguments& arguments) {
  const Precision precision = arguments.precision.empty()     ? Precision::automatic
                              : arguments.precision == "fp16" ? Precision::fp16
                                                              : Precision::fp32;
  return {.batch = arguments.batch,
          .budget = arguments.budget ? parse_budget(*arguments.budget) : Budget(),
          .precision = precision,
          .micro_batch = arguments.micro_batch,
          .min_micro_batch = arguments.min_micro_batch,
          .recompute = !arguments.no_recompute,
          .in_place = !arguments.no_in_place,
          .rewrite = !arguments.no_rewrite,
          .fold = arguments.fold == "auto"     ? Fold::automatic
                  : arguments.fold == "always" ? Fold::always
                                               : Fold::never,
          .freeze = arguments.freeze,
          .freeze_norm = arguments.freeze_norm,
          .check = arguments.check,
          .offload = !arguments.no_offload,
          .offload_limit =
              arguments.offload_limit.empty() ? PlanOptions().offload_limit : parse_bytes(arguments.offload_limit)};
}

}  // namespace

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  names.reserve(models_by_name.size());
  for (const auto& [name, make] : models_by_name) names.push_back(name);
  return names;
}

Job open_job(const Arguments& arguments, Use use) {
  const PlanOptions options = plan_options(arguments);
  const Device device = open_named_device(arguments, use);
  const Data data = open_data(arguments, use);
  const auto entry = std::find_if(models_by_name.begin(), models_by_name.end(),
                                  [&](const auto& known) { return known.first == arguments.model; });
  const auto model_for = [make = entry->second, classes = choose_classes(arguments, data),
                          bytes = arguments.byte_images](Size2 size) {
    return make({.classes = classes, .size = size, .byte_images = bytes});
  };
  const Size2 size = choose_size(arguments, data);
  return {device, data, size, model_for, model_for(size), options};
}

Sgd optimizer_of(const Arguments& arguments, int64_t steps) {
  Sgd sgd{arguments.lr.value_or(0.01), arguments.momentum, arguments.weight_decay};
  if (arguments.schedule == "cosine") sgd.schedule = Schedule::cosine(std::max<int64_t>(1, steps));
  if (arguments.schedule == "cosine" && !arguments.lr) {
    // A run of known length can afford a higher rate, which a new network survives only after a warm-up.
    sgd.lr = 0.05 * static_cast<double>(arguments.batch) / 256;
    sgd.schedule.warmup_steps = steps / 5;
  }
  sgd.schedule.warmup_steps = arguments.warmup.value_or(sgd.schedule.warmup_steps);
  return sgd;
}

}  // namespace snug::cli
