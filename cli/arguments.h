#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "snug/cli/command.h"
#include "snug/models/decoder.h"
#include "snug/planner/plan.h"
#include "snug/train/files/weights_info.h"

namespace snug {
class Peers;
}

namespace snug::cli {

/// By each option's name. Only a repeatable one has several.
using OptionValues = std::map<std::string, std::vector<std::string>>;

/// What the state of a run that goes on says.
struct Resumed {
  WeightsInfo info;
  int64_t steps = 0;
  bool has_options = false;  // else `options` are the few that its other contents show
  bool has_scored = false;   // asked only of such a state
  OptionValues options;
};

/// What a .pt2 file fixes.
struct Exported {
  std::vector<Size2> sizes;  // of each variant's pictures or tokens, or 0
  int64_t classes = 0;       // if its "labels" are class numbers
  bool takes_tokens = false;
  bool has_loss = false;
  std::map<std::string, std::string> input_names;
};

/// The command line, and on a resume the run's other options.
struct Arguments {
  Command known;           // the caller's own models and data, and then the built-in ones
  Peers* peers = nullptr;  // if this process works as one of several ranks
  OptionValues typed;
  OptionValues given;  // typed or recalled
  std::optional<Resumed> resumed;

  /// Whether a resume gives the option anew, with another value.
  bool changes(const std::string& option) const {
    if (!resumed || !typed.contains(option)) return false;
    return !resumed->options.contains(option) || resumed->options.at(option) != typed.at(option);
  }

  std::string model;
  std::optional<models::DecoderOptions> decoder;  // if the model is a Hugging Face folder
  std::optional<Exported> exported;               // if it is a .pt2 file
  int64_t batch = 256;
  std::string size;
  std::optional<int64_t> classes;
  std::string data;
  std::string weights;
  std::string adapter;  // what --weights named, if that is an adapter; `weights` are then those under it
  std::vector<std::string> load;
  bool byte_images = false;
  Augment augment = ImageOptions().augment;
  std::optional<double> least_crop;
  std::optional<Resize> resize;
  std::string mean;
  std::string deviation;
  double val_split = 0;
  bool skip_bad_images = false;

  std::string device = "auto";
  std::optional<std::string> budget;
  Precision precision = Precision::automatic;
  std::string workspace;
  int architecture = 0;
  int threads = 0;
  int64_t micro_batch = 0;
  int64_t min_micro_batch = 0;
  bool no_recompute = false;
  bool no_in_place = false;
  bool no_offload = false;
  std::string offload_limit;
  int64_t tile = 0;
  bool no_rewrite = false;
  Fold fold = Fold::automatic;
  bool check = false;
  std::vector<std::string> freeze;
  bool freeze_norm = false;
  Lora lora;
  Frozen frozen = Frozen::automatic;
  bool merge = false;

  int ranks = 0;
  Shard shard = Shard::automatic;
  std::string link;
  double timeout = DeviceOptions().timeout_seconds;

  std::string optimizer;
  std::optional<double> lr;
  std::optional<int64_t> warmup;
  std::optional<double> momentum;
  bool nesterov = false;
  std::optional<double> weight_decay;
  std::optional<Schedule::Kind> schedule;
  std::optional<int64_t> drop_every;
  double clip = 0;
  std::vector<std::string> groups;
  float label_smoothing = 0;
  std::string class_weights;
  double ema = 0;
  float mixup = 0;
  std::optional<float> focal;
  float dice = 0;

  std::optional<int64_t> steps;
  int64_t epochs = 1;
  uint64_t seed = 0;
  bool no_shuffle = false;
  bool no_eval = false;
  std::string save_weights;
  std::string state;
  bool no_save = false;
  std::optional<double> save_every;
  std::string log;
  std::string tensorboard;
  int64_t patience = 0;
  bool profile = false;

  std::vector<std::string> files;
  int64_t top = 3;
  std::string out;
  bool overlay = false;
  std::optional<float> least_score;

  std::string picture;  // --html or --svg
  int points = 8;
  bool measure = false;
  bool json = false;
};

using Subcommand = void (*)(const Arguments&);

/// Fills in the arguments. Returns null once it has answered --help or --version.
Subcommand parse(int argc, char** argv, Arguments& arguments);

void run_plan(const Arguments& arguments);
void run_train(const Arguments& arguments);
void run_eval(const Arguments& arguments);
void run_predict(const Arguments& arguments);
void run_fit(const Arguments& arguments);
void run_verify(const Arguments& arguments);
void run_sweep(const Arguments& arguments);
void run_devices(const Arguments& arguments);

}  // namespace snug::cli
