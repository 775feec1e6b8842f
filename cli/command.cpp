#include "snug/cli/command.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>

#include "snug/cli/arguments.h"
#include "snug/cli/output.h"
#include "snug/cli/ranks.h"
#include "snug/cli/values.h"
#include "snug/models/bert.h"
#include "snug/models/fcos.h"
#include "snug/models/mobilenet.h"
#include "snug/models/resnet.h"
#include "snug/models/segmentation.h"
#include "snug/models/vit.h"
#include "snug/train/data/packed_images.h"

namespace snug {
namespace {

enum ExitStatus : uint8_t { kFailed = 1, kBadInput = 2, kNothingFits = 3 };

template <typename Options>
NamedModel built_in(const char* name, Model (*make)(const Options&), std::map<std::string, std::string> backbone = {}) {
  return {name,
          [make](const ModelSettings& s) {
            return make({.classes = s.classes, .size = s.size, .byte_images = s.byte_images, .loss = s.loss});
          },
          std::move(backbone)};
}

NamedModel named_vit() {
  NamedModel vit = built_in("vit_b_16", models::vit_b_16);
  vit.size_step = models::VitOptions().patch;
  vit.fine_tuning_lr = 1e-4;
  return vit;
}

NamedModel named_unet3d() {
  const auto make = [](const ModelSettings& s) {
    const Shape& shape = s.input_shape;
    const Size3 size = s.size == Size2() ? Size3(shape[1], shape[2], shape[3]) : Size3(s.size.width);
    return models::unet3d({.classes = s.classes, .size = size, .channels = shape[0], .loss = s.loss});
  };
  return {.name = "unet3d", .make = make, .size_step = 16, .takes_volumes = true};
}

NamedModel named_bert() {
  const auto make = [](const ModelSettings& s) {
    return models::bert_base({.classes = s.classes, .tokens = s.size.width, .loss = s.loss});
  };
  return {
      .name = "bert_base", .make = make, .backbone = {{"bert", "bert"}}, .takes_tokens = true, .fine_tuning_lr = 3e-5};
}

NamedModel named_fcos() {
  const auto make = [](const ModelSettings& s) {
    if (s.loss.label_smoothing != 0 || !s.loss.class_weights.empty())
      throw InputError("--label-smoothing and --class-weights do not apply to fcos_resnet50_fpn");
    return models::fcos_resnet50_fpn({s.classes, s.size, s.byte_images});
  };
  return {.name = "fcos_resnet50_fpn",
          .make = make,
          .backbone = {{"backbone.body", ""}},
          .fine_tuning_lr = 1e-4,
          .finds_boxes = true};
}

Command with_built_ins(Command command) {
  using namespace models;
  const std::map<std::string, std::string> from_resnet{{"stem.0", "conv1"},    {"stem.1", "bn1"},
                                                       {"stages.0", "layer1"}, {"stages.1", "layer2"},
                                                       {"stages.2", "layer3"}, {"stages.3", "layer4"}};
  command.models.insert(
      command.models.end(),
      {built_in("resnet50", resnet50), built_in("resnet18", resnet18), built_in("resnet34", resnet34),
       built_in("resnet101", resnet101), built_in("resnet152", resnet152), built_in("mobilenet_v2", mobilenet_v2),
       built_in("fusion", fusion, from_resnet), built_in("fusion3x3", fusion3x3, from_resnet), built_in("unet", unet),
       named_unet3d(), named_vit(), named_bert(), named_fcos()});
  command.data.push_back({"fashion-mnist", [](const ImageOptions& options) { return fashion_mnist(options); }});
  return command;
}

}  // namespace

int run_command(int argc, char** argv, const Command& own) {
  cli::Arguments arguments{with_built_ins(own)};
  try {
    const int status = cli::run_on_ranks(argc, argv, arguments);
    cli::flush_output();
    return status;
  } catch (const BudgetError& error) {
    if (!cli::tells_errors(arguments)) return kNothingFits;
    if (arguments.json) cli::print_refusal_json(error);
    // In one write, or mpirun may join its start to a line of another stream.
    std::cerr << "snug: " + printable_lines(error.what()) + '\n';
    return kNothingFits;
  } catch (const std::exception& error) {
    if (cli::tells_errors(arguments)) cli::print_note(error.what());
    return dynamic_cast<const InputError*>(&error) ? kBadInput : kFailed;
  }
}

CommandSettings parse_settings(const std::vector<std::string>& options) {
  std::vector<std::string> words{"snug", "plan"};
  words.insert(words.end(), options.begin(), options.end());
  std::vector<char*> argv(words.size());
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  cli::Arguments arguments{with_built_ins({})};
  cli::parse(static_cast<int>(argv.size()), argv.data(), arguments);
  return {
      arguments.device, cli::device_options(arguments), cli::plan_options(arguments), arguments.clip, arguments.seed,
      arguments.threads};
}

std::vector<std::string> built_in_models() {
  std::vector<std::string> names;
  for (const NamedModel& model : with_built_ins({}).models) names.push_back(model.name);
  return names;
}

std::string json_report(const Plan& plan) {
  return cli::plan_json(plan.summary()).dump(-1, ' ', true, cli::Json::error_handler_t::replace);
}

}  // namespace snug
