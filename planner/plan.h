#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "snug/ops/optimizer.h"
#include "snug/planner/budget.h"
#include "snug/runtime/device.h"
#include "snug/runtime/ir/model.h"

namespace snug {

/// The type of products and activations. Trained weights, their gradients and the optimizer's state are FP32.
enum class Precision : uint8_t {
  automatic,  // FP16 on a GPU, FP32 on the CPU
  fp32,
  fp16,
  bf16,  // has FP32's range, so the loss is not scaled
};

/// Whether to fold widening 1x1 convolutions into their batch norms, which saves memory and memory traffic.
enum class Fold : uint8_t {
  automatic,  // in FP16 on a GPU, where it is estimated to be faster
  always,
  never,
};

/// Whether ranks divide the master weights and the optimizer's state among themselves.
enum class Shard : uint8_t {
  automatic,  // whichever is estimated to be faster within the budget
  always,
  never,
};

/// Low-rank adapters, as in PEFT. An adapted layer NAME gives W x + alpha / rank * B A x, where A is the parameter
/// "NAME.lora_A.weight" and B, which starts as zeros, is "NAME.lora_B.weight". The model's own weights are frozen.
struct Lora {
  int64_t rank = 0;  // 0 for no adapters
  double alpha = 0;  // 0 means twice the rank
  /// The linear layers whose names are these, or end in a dot and one of these. With none, it is all those in the
  /// model's blocks, which are the scopes with a number in their names.
  std::vector<std::string> targets;
  /// The linear layers after the last block are trained in full, as a new classifier must be.
  bool trains_head = false;

  double scale() const { return alpha > 0 ? alpha / static_cast<double>(rank) : 2; }
};

/// How the weights that are not trained are stored.
enum class Frozen : uint8_t {
  automatic,  // `narrow` under adapters, and else in FP32
  narrow,     // in the plan's precision, wherever the model reads them in no other
  nf4,        // the same, but those of the blocks' linear layers in QLoRA's 4 bits
};

struct PlanOptions {
  /// Samples per update, over all ranks.
  int64_t batch = 256;
  Budget budget;
  Precision precision = Precision::automatic;
  /// Accumulates over pieces of at most this many samples, even if that changes batch norm. 0 leaves it to the planner.
  int64_t micro_batch = 0;
  /// Lets the planner split a model that couples samples, as batch norm does, down to this many. 0 forbids it.
  int64_t min_micro_batch = 0;
  bool recompute = true;
  bool in_place = true;
  /// Fusions and algebraic rewrites. They change rounding, and never depend on the budget.
  bool rewrite = true;
  Fold fold = Fold::automatic;
  /// Ops around a tensor that is larger than this, and far larger than what they read and leave, run a few samples or
  /// tokens at a time, as one of the rewrites. A picture with such a tensor may run in strips. 0 switches both off.
  Bytes tile_bytes = 256_MiB;
  /// Scopes, parameters or patterns such as "*.bias" that are not trained.
  std::vector<std::string> freeze;
  /// Batch norm uses and keeps its running statistics.
  bool freeze_norm = false;
  /// Outputs of the model, or scopes of its layers, whose values each step keeps for `Trainer::watched`.
  std::vector<std::string> watch;
  /// Where FP16's dynamic loss scale starts.
  float loss_scale = 1024;
  /// The slow checking mode: dead bytes are poisoned and buffer edges inspected after every op.
  bool check = false;
  /// Lets activations, weights, gradients and the optimizer's state wait in pinned host memory. Only on a GPU.
  bool offload = true;
  /// The most of that memory. By default it is most of what this machine has free, or 64 GiB for a named card.
  std::optional<Bytes> offload_limit;
  /// What the data set holds and takes to read, from `Dataset::working_bytes`. Only a budget on the CPU covers it.
  Bytes data_bytes = 0;
  /// Plans for this many processes, each with a device like this one and the whole budget. 0 means `Device::ranks`.
  int ranks = 0;
  Shard shard = Shard::automatic;
  /// What each rank can send to the others, and receive meanwhile. 0 assumes 20 GB/s for GPUs and 2 GB/s for CPUs.
  double link_bytes_per_second = 0;
  /// Runs pictures, volumes and signals in strips of at most this many of the input's pixels. 0 leaves it to the
  /// planner.
  int64_t tile = 0;
  /// Keeps a moving average of the weights with this decay, for `Trainer::use_average`. 0 keeps none.
  double ema = 0;
  Lora lora;
  Frozen frozen = Frozen::automatic;
};

/// What fills the peak. The parts add up to it.
struct Breakdown {
  Bytes weights = 0;
  Bytes gradients = 0;
  Bytes optimizer = 0;
  Bytes activations = 0;
  Bytes inputs = 0;
  Bytes workspace = 0;
  Bytes padding = 0;
  Bytes overhead = 0;
};

/// An op that has only a slow kernel on the plan's device. The estimate prices it as such.
struct SlowOp {
  std::string scope;
  std::string op;
  std::string reason;
  double step_ms = 0;
};

struct PlanSummary {
  Bytes budget_bytes = 0;
  Bytes minimum_budget_bytes = 0;
  Bytes peak_bytes = 0;  // all that the budget covers
  Bytes arena_bytes = 0;
  Bytes live_peak_bytes = 0;  // the arena with perfect packing
  Bytes unconstrained_peak_bytes = 0;
  std::vector<int64_t> micro_batches;
  int64_t recomputed_ops = 0;
  int64_t in_place_ops = 0;
  bool bit_equal = true;  // to the unsplit plan with no limit
  double step_ms = 0;     // estimated
  double planning_ms = 0;
  Breakdown breakdown;
  Bytes offloaded_bytes = 0;  // the pinned host memory that it takes
  Bytes streamed_bytes = 0;   // the part of that which is weights, gradients and the optimizer's state
  // With several ranks, all of the above is for each.
  int ranks = 1;
  bool sharded = false;
  /// The FP32 weights that a rank updates and the optimizer's state for them, on the device or the host.
  Bytes master_and_optimizer_bytes = 0;
  /// What it holds of those weights besides, to compute with. This is part of `breakdown.weights`.
  Bytes weight_copy_bytes = 0;
  double link_bytes_per_second = 0;
  double communication_ms = 0;  // the part of `step_ms` that no other work hides
  std::vector<SlowOp> slow_ops;
  int64_t tiles = 1;  // the most that any tensor is cut into
};

class PlanImpl;

/// A verified step at fixed offsets in one arena. Copies are cheap.
class Plan {
 public:
  PlanSummary summary() const;

 private:
  friend class PlanImpl;
  explicit Plan(std::shared_ptr<const PlanImpl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const PlanImpl> impl_;
};

/// The fastest training step that fits the budget. It needs no data and launches nothing. Throws BudgetError if none
/// fits. The plan keeps the model, and may call it again until a Trainer has been made. After that only making another
/// Trainer from it, or `compare_with_no_saving`, does.
Plan make_plan(const Model& model, const Optimizer& optimizer, const Device& device, const PlanOptions& options = {});

/// A plan that only evaluates, and so holds no gradients and splits the batch freely.
Plan make_evaluation_plan(const Model& model, const Device& device, const PlanOptions& options = {});

/// Up to `count` plans, from the smallest budget to no limit. `options.budget` is not used.
std::vector<Plan> sweep(const Model& model, const Optimizer& optimizer, const Device& device,
                        const PlanOptions& options = {}, int count = 10);

/// For people: the peak, what fills it, what was done to fit, and the expected cost.
std::string report(const Plan& plan);

/// The same as one self-contained page, with memory over the step, a map of the arena, and the trade-off curve. The
/// curve needs the model, so it is left out once a Trainer has been made from the plan.
std::string html_report(const Plan& plan);

/// An SVG picture of a sweep's memory against time.
std::string draw_sweep(const std::vector<Plan>& plans);

}  // namespace snug
