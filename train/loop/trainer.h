#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "snug/planner/plan.h"
#include "snug/train/data/batch.h"
#include "snug/train/files/weights_info.h"
#include "snug/train/loop/profile.h"

namespace snug {

struct TrainerOptions {
  /// For initial weights and dropout, and in `run_training` for the data's order and augmentation.
  uint64_t seed = 0;
  /// A safetensors file, or a Hugging Face folder, to start from. It is checked before any long work. In a plan that
  /// trains, the head (the layer with the last parameter) starts new if the file has none, or one with another number
  /// of outputs.
  std::filesystem::path weights;
  /// Starts a new head even if the file's would fit.
  bool new_head = false;
  /// Loads only the weights under these scopes of the model, each from the scope of the file that it maps to:
  /// {"backbone", ""} gives "backbone.conv1.weight" the file's "conv1.weight".
  std::map<std::string, std::string> prefixes;
  /// With `PlanOptions::lora`, adapters to start from: a file that `save_weights` wrote, or PEFT's folder.
  std::filesystem::path adapter;
};

class PendingStep;

/// A step that may still be running. Asking for any result waits for it.
class Step {
 public:
  float loss() const;
  /// The model's losses by their names, which add up to `loss`. A model with only one has it under "loss".
  std::map<std::string, float> losses() const;
  /// Of all gradients together, before clipping.
  float gradient_norm() const;
  float learning_rate() const;
  float loss_scale() const;
  /// Whether it overflowed, and so changed nothing but the loss scale.
  bool skipped() const;
  /// Over all ranks. It does not wait.
  int64_t samples() const { return samples_; }
  /// The same for the tokens that count in a decoder's loss.
  int64_t tokens() const { return tokens_; }

 private:
  friend class Trainer;
  Step(std::shared_ptr<PendingStep> pending, int64_t samples) : pending_(std::move(pending)), samples_(samples) {}

  std::shared_ptr<PendingStep> pending_;
  int64_t samples_;
  int64_t tokens_ = 0;
};

struct Evaluation {
  float loss = 0;
  std::map<std::string, Array> outputs;
  /// The one sum over the batch that the model divides by, such as that of the labels' class weights, if it has one.
  std::optional<double> denominator;
  std::map<std::string, float> losses;  // as in Step
};

struct MemoryUse {
  Bytes budget_bytes = 0;
  Bytes planned_bytes = 0;
  /// What the system sees snug hold, now and at most. On the CPU this is the whole process.
  Bytes measured_bytes = 0;
  Bytes measured_peak_bytes = 0;
  Bytes free_bytes = 0;  // on the device
};

/// Runs a plan. It takes all its device memory when it is made, so a run that has started cannot run out. Threads
/// may share it: their calls take turns.
///
/// On a device from `join_ranks`, every rank makes the same calls in the same order. A batch is then the rank's own
/// share, whose tensors may hold no samples; a Loader gives it. Losses and weights are the whole batch's, and rank 0
/// writes the files.
class Trainer {
 public:
  /// Throws BudgetError if the device has too little free memory, or an overhead that the budget cannot hold.
  Trainer(const Plan& plan, const Device& device, const TrainerOptions& options = {});
  Trainer(Trainer&& other) noexcept;
  Trainer& operator=(Trainer&& other) noexcept;
  ~Trainer();

  /// Queues one update. After several steps in a row whose loss is not finite, it throws an Error that names the first
  /// op to give such a value.
  Step step(const Batch& batch);
  /// Makes one update as `step` does, but slowly, and times each op.
  std::vector<OpProfile> profile_step(const Batch& batch);
  /// Runs the model in evaluation mode, in the same arena.
  Evaluation evaluate(const Batch& batch);
  /// The outputs alone. The batch may lack the inputs that only a loss reads. If it lacks "labels", outputs that are
  /// computed from them are left out.
  std::map<std::string, Array> predict(Batch batch);

  /// From the next step on: the optimizer's own rate, or that of the group with this prefix. A schedule still scales
  /// it. This does not wait for the device, and a saved state does not hold it.
  void set_learning_rate(double lr, const std::string& group = "") { set_group({group, lr}); }
  /// The same for each of the numbers that `changes` sets. The prefix "" means the optimizer's own.
  void set_group(const ParameterGroup& changes);
  /// With `PlanOptions::ema`: puts the moving average in the weights' place, to evaluate, read or save it, or puts the
  /// weights back. In between, training and states are refused.
  void use_average(bool use);

  /// The names of parameters and running statistics, as in a PyTorch state dict.
  std::vector<std::string> weight_names() const;
  Array weight(const std::string& name) const;
  void set_weight(const std::string& name, std::span<const float> values);
  /// The last step's gradient of a trained parameter, with no loss scale in it.
  Array gradient(const std::string& name) const;
  /// A parameter's name and ".momentum", ".exp_avg", ".exp_avg_sq" or ".ema"; or "updates", their count.
  Array optimizer_state(const std::string& name) const;
  void set_optimizer_state(const std::string& name, std::span<const float> values);
  /// An output or layer named in `PlanOptions::watch`, as the last step or evaluation left it.
  Array watched(const std::string& name) const;

  /// safetensors files with PyTorch's names and shapes. A failed save leaves an earlier file whole, and weights
  /// that are not finite are an Error. `prefixes` are as in TrainerOptions, so each of several files can fill a scope.
  void load_weights(const std::filesystem::path& path, const std::map<std::string, std::string>& prefixes = {});
  void save_weights(const std::filesystem::path& path, const WeightsInfo& info = {}) const;
  /// With adapters, `save_weights` writes only what is trained. This adds the adapters in such a file to the model's
  /// own weights, and writes each of those in the type that the plan reads it in.
  void save_merged(const std::filesystem::path& path, const std::filesystem::path& adapter,
                   const WeightsInfo& info = {}) const;
  /// The weights that `TrainerOptions::weights` did not give.
  const std::vector<std::string>& new_weights() const;

  /// All that training needs to go on as if it had never stopped, under any budget, and some text of the caller's.
  void save_state(const std::filesystem::path& path, const WeightsInfo& info = {}, const std::string& notes = "") const;
  /// Returns those notes. Throws an InputError that names the difference for a state of another model, optimizer or
  /// batch size.
  std::string load_state(const std::filesystem::path& path, const WeightsInfo& info = {});
  /// Goes on from a state of the same weights under another plan: other layers may be frozen, and the batch and input
  /// sizes may differ. Parameters that both train keep their optimizer's state, and the others start theirs anew.
  void carry_on_from(const std::filesystem::path& state);
  /// Those taken so far, resumed ones included: the next is for a Loader's batch of this number.
  int64_t steps() const;
  uint64_t seed() const;

  /// The plan being run. It differs from the one given only if the device's overhead called for another.
  const Plan& plan() const;
  const Device& device() const;
  /// More than 1 for a model from `any_of`. A batch runs the variant whose fields it fits.
  size_t variant_count() const;
  const std::vector<Field>& fields(size_t variant = 0) const;
  int64_t batch_size() const;
  MemoryUse memory() const;

 private:
  friend struct TrainerFiles;
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace snug
