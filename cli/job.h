#pragma once

#include "snug/cli/arguments.h"
#include "snug/train/loop/trainer.h"

namespace snug::cli {

/// What the arguments name, opened and checked.
struct Job {
  Device device;
  Data data;  // empty if none was named or needed
  WeightsInfo info;
  std::function<Model(Size2)> model_for;
  Model model;
  PlanOptions options;
  TrainerOptions start;
  std::shared_ptr<std::set<std::string>> skipped_images;  // the message for each
  bool takes_tokens = false;
  ImageOptions images;
  int64_t classes = 0;
};

enum class Use : uint8_t {
  planning,  // needs no data, and takes a profile for a device
  trying,    // trains for a moment, on synthetic data unless told otherwise
  training,
  evaluating,  // the weights' classes decide, not the data's
  predicting,
};

/// The one that is named, or else the weights', or else the default.
const NamedModel& choose_model(const Arguments& arguments);

/// Whether --data is a file or a folder.
bool names_path(const Arguments& arguments);

Job open_job(const Arguments& arguments, Use use);

/// For eval and predict. Throws InputError unless --weights gives every weight.
Trainer trainer_to_score(const Job& job);

}  // namespace snug::cli
