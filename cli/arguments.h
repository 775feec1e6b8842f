#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace snug::cli {

/// The command line, as typed.
struct Arguments {
  std::string model = "resnet50";
  int64_t batch = 256;
  std::string size;
  std::optional<int64_t> classes;
  std::string data;
  std::string weights;
  bool byte_images = false;

  std::string device = "auto";
  std::optional<std::string> budget;
  std::string precision;
  std::string workspace;
  int architecture = 0;
  int64_t micro_batch = 0;
  int64_t min_micro_batch = 0;
  bool no_recompute = false;
  bool no_in_place = false;
  bool no_offload = false;
  std::string offload_limit;
  bool no_rewrite = false;
  std::string fold = "auto";
  bool check = false;
  std::vector<std::string> freeze;
  bool freeze_norm = false;

  std::optional<double> lr;
  std::optional<int64_t> warmup;
  double momentum = 0.9;
  double weight_decay = 1e-4;
  std::string schedule = "constant";
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  uint64_t seed = 0;
  bool no_shuffle = false;
  bool no_eval = false;
  std::string save_weights;
  bool profile = false;

  std::string picture;  // plan's --html and sweep's --svg
  int points = 8;
  bool measure = false;
  bool json = false;
};

void run_plan(const Arguments& arguments);
void run_train(const Arguments& arguments);
void run_eval(const Arguments& arguments);
void run_fit(const Arguments& arguments);
void run_verify(const Arguments& arguments);
void run_sweep(const Arguments& arguments);
void run_devices(const Arguments& arguments);

}  // namespace snug::cli
