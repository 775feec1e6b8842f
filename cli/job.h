#pragma once

#include <atomic>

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
  std::shared_ptr<std::atomic<int64_t>> skipped_images;
  bool takes_tokens = false;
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

Job open_job(const Arguments& arguments, Use use);

}  // namespace snug::cli
