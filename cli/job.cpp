#include "snug/cli/job.h"

#include <algorithm>

#include "snug/cli/output.h"
#include "snug/cli/ranks.h"
#include "snug/cli/values.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/ranks.h"
#include "snug/runtime/ranks/world.h"
#include "snug/train/files/weights.h"

namespace snug::cli {
namespace {

namespace fs = std::filesystem;

Device open_named_device(const Arguments& arguments, Use use) {
  const DeviceOptions options = device_options(arguments);
  Device device = arguments.peers && use != Use::planning ? join_ranks(arguments.device, options)
                                                          : open_device(devices_in(arguments.device)[0], options);
  if (use != Use::planning && device.is_profile()) {
    reject("--device {} is a profile for planning and runs nothing; use cuda, cpu or auto", device.name());
  }
  return device;
}

Data open_data(const Arguments& arguments, Use use, const NamedModel& model, const ImageOptions& images) {
  constexpr int64_t kSyntheticBatches = 20;
  const std::string& name = arguments.data;
  const auto expect_images = [&](const std::string& source) {
    if (model.takes_tokens)
      reject("{} takes token ids, but {} images; use train or eval with --data FILE.safetensors", model.name, source);
  };
  if (use == Use::predicting) expect_images("predict reads");
  if (use == Use::predicting) return image_files({arguments.files.begin(), arguments.files.end()}, images.resize);
  if (name.empty() && use == Use::planning) return {};
  if (name == "synthetic" || (name.empty() && use == Use::trying))
    return synthetic(kSyntheticBatches * std::min<int64_t>(arguments.batch, 1 << 24), arguments.seed);
  std::string names;
  for (const NamedData& known : arguments.known.data) {
    names += known.name + ", ";
    if (!name.empty() && name != known.name) continue;
    if (known.name == "fashion-mnist") expect_images("fashion-mnist holds");
    Data data = known.open(images);
    if (!data.train && !(use == Use::evaluating && data.held_out))
      reject("--data: '{}' has no training part", known.name);
    return data;
  }
  std::error_code error;
  if (!fs::exists(name, error)) reject("--data: '{}' is not {}synthetic, or a file or folder that exists", name, names);
  if (!fs::is_directory(name)) return tensor_file(name);
  expect_images("a folder holds");
  return open_folder(name, images);
}

Resize choose_resize(const Arguments& arguments, const WeightsInfo& saved) {
  const std::string& name = arguments.resize;
  if (!name.empty()) return name == "whole" ? Resize::whole : name == "pad" ? Resize::pad : Resize::crop;
  const bool newly_several = arguments.size.find(',') != std::string::npos && saved.other_sizes.empty();
  return newly_several ? Resize::pad : saved.resize;
}

ImageOptions image_options(const Arguments& arguments, Use use, const WeightsInfo& saved) {
  const bool evaluating = use == Use::evaluating;
  return {.augment = evaluating || arguments.augment == "none" ? Augment::none
                     : arguments.augment == "flip"             ? Augment::flip
                                                               : Augment::crop,
          .resize = choose_resize(arguments, saved),
          .least_crop = arguments.least_crop.value_or(arguments.weights.empty() ? ImageOptions().least_crop : 0.5),
          .val_split = arguments.val_split,
          .seed = arguments.seed,
          .class_names = evaluating ? saved.class_names : std::vector<std::string>()};
}

std::vector<Size2> choose_sizes(const Arguments& arguments, const Data& data, const WeightsInfo& saved) {
  const Shape fixed = data.train ? data.train->input_shape() : Shape{};
  if (fixed.empty())
    return !arguments.size.empty() ? parse_sizes(arguments.size)
           : saved.size == Size2() ? std::vector{Size2(224)}
                                   : saved.sizes();
  if (fixed.size() != 3 || fixed[0] != 3) {
    reject("a sample of '{}' is {}, but images are [3,height,width]", arguments.data, to_string(fixed));
  }
  if (arguments.byte_images)
    reject("--byte-images does not apply to '{}', whose floats are used as they are", arguments.data);
  const Size2 size{fixed[1], fixed[2]};
  if (!arguments.size.empty() && parse_sizes(arguments.size) != std::vector{size}) {
    reject("--size is {}, but '{}' holds images of {}x{}, which are used as they are", arguments.size, arguments.data,
           size.height, size.width);
  }
  return {size};
}

Size2 choose_tokens(const Arguments& arguments, const Data& data, const WeightsInfo& saved) {
  if (arguments.byte_images) reject("--byte-images does not apply to a model that takes token ids");
  const std::vector<Size2> sizes = choose_sizes(arguments, {}, saved);
  if (sizes.size() > 1 || sizes[0].height != sizes[0].width)
    reject("--size is {}, but must be one number of tokens", arguments.size);
  const Shape fixed = data.train ? data.train->input_shape() : Shape{};
  if (fixed.empty()) return sizes[0];
  if (fixed.size() != 1) reject("a sample of '{}' is {}, but token ids are [tokens]", arguments.data, to_string(fixed));
  if (!arguments.size.empty() && sizes[0].width != fixed[0]) {
    reject("--size is {}, but '{}' holds samples of {} tokens, which are used as they are", arguments.size,
           arguments.data, fixed[0]);
  }
  return fixed[0];
}

// Named classes are all that there are. Bare labels may just not reach the last class.
int64_t choose_classes(const Arguments& arguments, const Data& data, bool trains, int64_t saved) {
  int64_t needed = 0;
  for (const auto& part : {data.train, data.held_out}) needed = std::max(needed, part ? part->classes() : 0);
  const bool named = data.train && !data.train->class_names().empty();
  const int64_t usual = saved == 0 || (trains && (named || needed > saved)) ? needed : saved;
  const int64_t classes = arguments.classes.value_or(usual > 0 ? usual : 1000);
  if (classes < needed) {
    reject("the data has labels up to {}, but the model has {} classes; train it with --classes {}", needed - 1,
           classes, needed);
  }
  return classes;
}

}  // namespace

const NamedModel& choose_model(const Arguments& arguments) {
  const bool saved = arguments.model.empty() && !arguments.weights.empty();
  const std::string name = saved ? read_weights_info(arguments.weights).model : arguments.model;
  const std::vector<NamedModel>& models = arguments.known.models;
  const auto found = name.empty() ? models.begin() : std::ranges::find(models, name, &NamedModel::name);
  if (found == models.end())
    reject("'{}' is of the model '{}', which this program lacks; name one with --model", arguments.weights, name);
  return *found;
}

Job open_job(const Arguments& arguments, Use use) {
  set_thread_count(threads_for(arguments));
  PlanOptions options = plan_options(arguments);
  TrainerOptions start{.seed = arguments.seed, .weights = arguments.weights, .prefixes = prefixes_of(arguments)};
  const Device device = open_named_device(arguments, use);
  const WeightsInfo saved = arguments.weights.empty() ? WeightsInfo() : read_weights_info(arguments.weights);
  const NamedModel& model = choose_model(arguments);
  const bool trains = use != Use::evaluating && use != Use::predicting;

  ImageOptions images = image_options(arguments, use, saved);
  const auto skipped = std::make_shared<std::atomic<int64_t>>(0);
  if (arguments.skip_bad_images) {
    images.on_bad_image = [skipped](const std::string& message) {
      print_note("skipped: " + message);
      ++*skipped;
    };
  }
  const Data data = open_data(arguments, use, model, images);
  for (const auto& part : {data.train, data.held_out}) {
    if (part && !device.is_gpu()) options.data_bytes += part->working_bytes(cpu::thread_count());
  }

  const std::vector<Size2> sizes =
      model.takes_tokens ? std::vector{choose_tokens(arguments, data, saved)} : choose_sizes(arguments, data, saved);
  WeightsInfo info{model.name, sizes[0], {}, images.resize, {sizes.begin() + 1, sizes.end()}};
  ModelSettings settings{.classes = 1, .size = info.size, .byte_images = arguments.byte_images};
  const bool whole_file = !arguments.weights.empty() && start.prefixes.empty();
  const int64_t saved_classes = whole_file ? classes_in_weights(arguments.weights, model.make(settings)) : 0;
  if (whole_file && trains && saved_classes == 0) start.prefixes = model.backbone;
  settings.classes = choose_classes(arguments, data, trains, saved_classes);
  settings.loss = loss_of(arguments, data, settings.classes);

  if (data.train) info.class_names = data.train->class_names();
  if (settings.classes == saved_classes && !saved.class_names.empty()) {
    if (!trains || info.class_names.empty()) info.class_names = saved.class_names;
    start.new_head = info.class_names != saved.class_names;
  }
  if (arguments.peers) agree_on_job(*arguments.peers, arguments);
  const auto model_for = [make = model.make, settings](Size2 size) {
    ModelSettings sized = settings;
    sized.size = size;
    return make(sized);
  };
  std::vector<Model> variants;
  std::ranges::transform(sizes, std::back_inserter(variants), model_for);
  return {device, data, info, model_for, any_of(variants), options, start, skipped, model.takes_tokens};
}

}  // namespace snug::cli
