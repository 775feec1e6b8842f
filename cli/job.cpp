#include "snug/cli/job.h"

#include <algorithm>

#include "snug/cli/checkpoints.h"
#include "snug/cli/exported.h"
#include "snug/cli/job_data.h"
#include "snug/cli/output.h"
#include "snug/cli/ranks.h"
#include "snug/cli/recipe.h"
#include "snug/cli/values.h"
#include "snug/models/segmentation.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/ranks.h"
#include "snug/runtime/ranks/world.h"
#include "snug/train/data/class_names.h"
#include "snug/train/files/weights.h"

namespace snug::cli {
namespace {

Device open_named_device(const Arguments& arguments, Use use) {
  const DeviceOptions options = device_options(arguments);
  Device device = arguments.peers && use != Use::planning ? join_ranks(arguments.device, options)
                                                          : open_device(devices_in(arguments.device)[0], options);
  if (use != Use::planning && device.is_profile()) {
    reject("--device {} is a profile for planning and runs nothing; use cuda, cpu or auto", device.name());
  }
  return device;
}

std::vector<Size2> choose_sizes(const Arguments& arguments, const Data& data, const WeightsInfo& saved) {
  const Shape fixed = data.train ? data.train->input_shape() : Shape{};
  // The model alone knows what to make of tensors that are not pictures.
  if (fixed.size() != 3 || fixed[0] != 3)
    return !arguments.size.empty() ? parse_sizes(arguments.size)
           : saved.size == Size2() ? std::vector{Size2(224)}
                                   : saved.sizes();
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
  if (fixed.empty() && arguments.decoder && arguments.size.empty() && saved.size == Size2())
    return std::min(arguments.decoder->tokens, models::DecoderOptions().tokens);
  if (fixed.empty()) return sizes[0];
  if (fixed.size() != 1) reject("a sample of '{}' is {}, but token ids are [tokens]", arguments.data, to_string(fixed));
  if (!arguments.size.empty() && sizes[0].width != fixed[0]) {
    reject("--size is {}, but '{}' holds samples of {} tokens, which are used as they are", arguments.size,
           arguments.data, fixed[0]);
  }
  return fixed[0];
}

Shape choose_volume(const Arguments& arguments, const Data& data) {
  if (arguments.byte_images) reject("--byte-images does not apply to a model that takes volumes");
  Shape asked = arguments.size.empty() ? Shape(3, models::VolumeOptions().size.depth) : parse_volume(arguments.size);
  Shape fixed = data.train ? data.train->input_shape() : Shape{};
  asked.insert(asked.begin(), fixed.empty() ? 1 : fixed[0]);
  if (fixed.empty()) return asked;
  if (fixed.size() != 4) {
    reject("a sample of '{}' is {}, but volumes are [channels,depth,height,width]", arguments.data, to_string(fixed));
  }
  if (!arguments.size.empty() && asked != fixed) {
    reject("--size is {}, but '{}' holds volumes of {}, which are used as they are", arguments.size, arguments.data,
           to_string(fixed));
  }
  return fixed;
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

int64_t classes_of_weights(const Arguments& arguments, const NamedModel& model, const ModelSettings& settings,
                           const Prefixes& prefixes) {
  if (arguments.decoder) return arguments.decoder->vocabulary;
  if (arguments.exported) return arguments.exported->classes;
  const bool in_adapter = !arguments.adapter.empty() && arguments.lora.trains_head;
  const std::string& path = in_adapter ? arguments.adapter : arguments.weights;
  return path.empty() ? 0 : classes_in_weights(path, model.make(settings), prefixes);
}

// Most decoders were trained in BF16, and some overflow in FP16.
void suit_decoder(PlanOptions& options, const Device& device, bool trains) {
  if (options.precision == Precision::automatic && device.is_gpu() && DeviceImpl::of(device).profile().runs_bf16())
    options.precision = Precision::bf16;
  if (!trains && options.frozen == Frozen::automatic) options.frozen = Frozen::narrow;
}

bool same_classes(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return std::ranges::equal(a, b, same_class_name);
}

// A label must mean to the data what it means to the weights.
void check_scored_classes(const Arguments& arguments, const Dataset& data, const WeightsInfo& saved, int64_t outputs) {
  const std::vector<std::string> names = data.class_names();
  if (names.empty()) return;
  if (saved.class_names.empty() && std::ssize(names) != outputs) {
    reject(
        "'{}' has {} outputs and names no classes, so which of them the data's {} classes are is unknown; the data "
        "needs every class that it was trained on",
        arguments.weights.empty() ? arguments.model : arguments.weights, outputs, names.size());
  }
  if (!saved.class_names.empty() && !same_classes(names, saved.class_names)) {
    reject("the data's classes are {}, but those of '{}' are {}", list_some(names), arguments.weights,
           list_some(saved.class_names));
  }
}

// A backbone's file says nothing of the size that suits a detector.
std::vector<Size2> detector_sizes(const Arguments& arguments, const WeightsInfo& saved, const NamedModel& model) {
  if (!arguments.size.empty()) return parse_sizes(arguments.size);
  return saved.model == model.name && saved.size != Size2() ? saved.sizes()
                                                            : std::vector<Size2>{{800, 1333}, {1333, 800}};
}

}  // namespace

const NamedModel& choose_model(const Arguments& arguments) {
  const std::string& name = arguments.model;
  const std::vector<NamedModel>& models = arguments.known.models;
  const auto found = name.empty() ? models.begin() : std::ranges::find(models, name, &NamedModel::name);
  if (found == models.end() && arguments.given.contains("--model"))
    reject("--model: '{}' is a file, but a decoder is a folder and an exported model ends in .pt2", name);
  if (found == models.end())
    reject("'{}' is of the model '{}', which this program lacks; name one with --model", arguments.weights, name);
  return *found;
}

Job open_job(const Arguments& arguments, Use use) {
  const bool trains = use != Use::evaluating && use != Use::predicting;
  if (use == Use::predicting && arguments.decoder)
    reject("predict does not generate text; eval scores a decoder, and transformers loads what train saves");
  if (!trains && arguments.weights.empty() && !arguments.exported)
    reject("{} needs --weights, or the model would be random", use == Use::evaluating ? "eval" : "predict");
  set_thread_count(threads_for(arguments));
  PlanOptions options = plan_options(arguments);
  TrainerOptions start{.seed = arguments.seed,
                       .weights = arguments.weights,
                       .prefixes = prefixes_of(arguments),
                       .adapter = arguments.adapter};
  const Device device = open_named_device(arguments, use);
  const std::string& latest = arguments.adapter.empty() ? arguments.weights : arguments.adapter;
  const WeightsInfo of_weights = latest.empty() ? WeightsInfo() : read_weights_info(latest);
  if (arguments.decoder) suit_decoder(options, device, trains);
  const WeightsInfo& saved = arguments.resumed ? arguments.resumed->info : of_weights;
  const NamedModel& model = choose_model(arguments);

  ImageOptions images = image_options(arguments, use, saved);
  if (model.finds_boxes) {
    if (arguments.resize == Resize::crop)
      reject("--resize crop does not apply to a detector, which takes pad or whole");
    if (!arguments.resize && (saved.model != model.name || saved.resize == Resize::crop)) images.resize = Resize::pad;
    images.labels_are_ids = use == Use::evaluating && saved.class_names.empty();
  }
  const auto skipped = std::make_shared<std::set<std::string>>();
  if (arguments.skip_bad_images) {
    images.on_bad_image = [skipped](const std::string& message) {
      if (skipped->insert(message).second) print_note("skipped: " + message);
    };
  }
  const Data data = open_data(arguments, use, saved, images);
  if (!device.is_gpu()) options.data_bytes = data.working_bytes(cpu::thread_count());

  const std::vector<Size2> sizes = arguments.exported    ? arguments.exported->sizes
                                   : model.takes_tokens  ? std::vector{choose_tokens(arguments, data, saved)}
                                   : model.takes_volumes ? std::vector{Size2()}
                                   : model.finds_boxes && !(data.train && data.train->input_shape().size() == 3)
                                       ? detector_sizes(arguments, saved, model)
                                       : choose_sizes(arguments, data, saved);
  WeightsInfo info{model.name, sizes[0], {}, images.resize, {sizes.begin() + 1, sizes.end()}};
  ModelSettings settings{.classes = 1, .size = info.size, .byte_images = arguments.byte_images};
  if (data.train) settings.input_shape = data.train->input_shape();
  if (model.takes_volumes) settings.input_shape = choose_volume(arguments, data);
  const int64_t saved_classes = classes_of_weights(arguments, model, settings, start.prefixes);
  const bool may_be_backbone = trains && !arguments.weights.empty() && saved_classes == 0 && start.prefixes.empty();
  if (may_be_backbone && holds_backbone(arguments.weights, model.make(settings), model.backbone))
    start.prefixes = model.backbone;
  settings.classes = arguments.exported ? classes_of_exported(arguments, data)
                                        : choose_classes(arguments, data, trains, saved_classes);
  settings.loss = loss_of(arguments, data, settings.classes);

  if (use == Use::evaluating && settings.classes == saved_classes && !images.labels_are_ids)
    check_scored_classes(arguments, *(data.held_out ? data.held_out : data.train), saved, saved_classes);
  if (data.train) info.class_names = data.train->class_names();
  if ((arguments.resumed || settings.classes == saved_classes) && !saved.class_names.empty()) {
    if (!trains || info.class_names.empty()) info.class_names = saved.class_names;
    start.new_head = !same_classes(info.class_names, saved.class_names);
  }
  if (arguments.peers) agree_on_job(*arguments.peers, arguments);
  const auto make = arguments.decoder    ? decoder_for(arguments, data)
                    : arguments.exported ? exported_with_loss(arguments, settings.loss)
                                         : model.make;
  const auto model_for = [make, settings, recipe = Recipe::of(arguments)](Size2 size) {
    ModelSettings sized = settings;
    sized.size = size;
    return recipe.applied_to(make(sized), sized.loss);
  };
  std::vector<Model> variants;
  // A file's model already has all its sizes.
  std::ranges::transform(std::span(sizes).first(arguments.exported ? 1 : sizes.size()), std::back_inserter(variants),
                         model_for);
  return {device,          data, info, model_for, any_of(variants), options, start, skipped, model.takes_tokens, images,
          settings.classes};
}

Trainer trainer_to_score(const Job& job) {
  Trainer trainer(make_evaluation_plan(job.model, job.device, job.options), job.device, job.start);
  if (!trainer.new_weights().empty()) {
    reject("--load leaves weights of the model random, and its answers would be too: {}",
           list_some(trainer.new_weights()));
  }
  return trainer;
}

}  // namespace snug::cli
