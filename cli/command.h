#pragma once

#include "snug/ops/ops.h"
#include "snug/planner/plan.h"
#include "snug/train/data/images.h"

namespace snug {

/// What the options, the weights and the data say about a model.
struct ModelSettings {
  int64_t classes = 0;
  Size2 size;
  bool byte_images = false;
  CrossEntropyOptions loss;
  /// That of one sample of a tensor file's "inputs", of any rank. Empty for other data.
  Shape input_shape;
};

struct NamedModel {
  std::string name;
  std::function<Model(const ModelSettings&)> make;
  /// `TrainerOptions::prefixes` for a weights file that lacks the model's head, such as its backbone's.
  std::map<std::string, std::string> backbone;
  /// Its "inputs" are token ids, and their number is both sides of `ModelSettings::size`.
  bool takes_tokens = false;
  /// It takes only the sizes that this divides.
  int64_t size_step = 1;
  /// AdamW's default rate when it starts from a weights file, if the one that suits convolutions is too high.
  double fine_tuning_lr = 0;
  /// It is a detector, as `assign_boxes` describes. Its pictures are never cropped, and are 800x1333 by default.
  bool finds_boxes = false;
  /// Its "inputs" are volumes of `ModelSettings::input_shape`, or cubes where `size` is not 0.
  bool takes_volumes = false;
};

struct NamedData {
  std::string name;
  std::function<Data(const ImageOptions&)> open;
};

/// Your own values for --model and --data, beside the built-in ones. The first of each is the default.
struct Command {
  std::vector<NamedModel> models;
  std::vector<NamedData> data;
};

/// The `snug` command with every subcommand, to return from `main`. Unlike the rest of the library it prints, handles
/// signals, and takes the GPU for itself.
int run_command(int argc, char** argv, const Command& own = {});

// The rest lets a binding to another language speak as the command does.

/// What the command's options say about planning and starting.
struct CommandSettings {
  std::string device;
  DeviceOptions device_options;
  PlanOptions plan;
  double clip = 0;
  uint64_t seed = 0;
  int threads = 0;
};

/// Reads options such as "--budget=3GiB". Throws InputError as the command would refuse them.
CommandSettings parse_settings(const std::vector<std::string>& options);
/// The values that --model takes besides paths.
std::vector<std::string> built_in_models();
/// The line that `snug plan --json` prints.
std::string json_report(const Plan& plan);

}  // namespace snug
