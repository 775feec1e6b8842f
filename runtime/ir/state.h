#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snug/runtime/ir/tensor_type.h"
#include "snug/runtime/ir/value.h"

namespace snug {

/// What a tensor that outlives a program is for. With the name, it identifies the tensor in every program of a plan.
enum class Role : uint8_t {
  parameter,          // FP32 master weights, or frozen ones in whatever type
  statistic,          // saved with the weights, but not learned
  pending_statistic,  // a statistic as the pieces have moved it; the update commits it
  gradient,           // summed over the pieces
  constant,           // set at start-up from the model's own values, and never saved
  copy,               // parameters in the 16-bit type that the model reads; whatever writes them writes it too
  optimizer,
  control,      // the loss, its scale, counters, denominators
  output,       // a value for the host, over the whole batch
  input,        // the running piece's data
  piece_inbox,  // the next piece's data
  batch_inbox,  // the whole batch's data that `begin` reads
};

/// The labels that an input may hold: [0, classes) and `ignored`.
struct LabelRange {
  int64_t classes = 0;
  int64_t ignored = 0;

  bool operator==(const LabelRange&) const = default;
};

/// How ranks divide a state: as it is stored, into equal runs, with zeros after its end.
struct Shards {
  int64_t elements = 0;  // of each; 0 for a state that is not divided
  int held = 0;          // by each rank: its own alone, or all
};

/// What a weight is to a model with adapters.
enum class Tuning : uint8_t {
  plain,
  base,     // never changes, and is in no file that training writes
  adapter,  // was added to the model
};

/// A 4-bit weight lies in blocks of this many elements, each an FP32 scale and then half a byte for each element.
inline constexpr int64_t kNf4Block = 64;
inline constexpr Bytes kNf4BlockBytes = sizeof(float) + kNf4Block / 2;

struct State {
  Role role = Role::control;
  std::string name;
  TensorType type;
  Init init;
  std::optional<LabelRange> labels;
  bool per_sample = false;  // for an output: whether its leading axis is the batch
  Shards shards;
  bool frozen = false;  // for a parameter: the model itself, or an adapter on it, keeps it from being trained
  Tuning tuning = Tuning::plain;
  bool inputs_first = false;  // for a weight with an adapter: whether it is [inputs, outputs], as GPT-2's are
  bool nf4 = false;
  std::vector<std::string> other_names;   // of a tied weight, which a weights file holds under each
  std::map<std::string, int64_t> copied;  // for a copy: where each of its parameters starts in it

  /// As ops see it.
  TensorType held_type() const {
    if (nf4) return {{(type.elements() + kNf4Block - 1) / kNf4Block, kNf4BlockBytes}, DType::u8};
    return shards.held == 1 ? TensorType{{shards.elements}, type.dtype} : type;
  }
  Bytes held_bytes() const {
    return shards.held > 0 ? shards.held * shards.elements * size_of(type.dtype) : held_type().bytes();
  }
};

/// Sent with every piece as the input `kPieceInfo`, so that one recorded program serves short pieces too.
struct PieceInfo {
  int64_t samples = 0;        // real ones; the rest is padding
  int64_t first = 0;          // the first sample's index in this rank's share of the batch
  int64_t batch_samples = 0;  // real ones in the whole batch
  uint64_t random_key = 0;    // from the seed and the batches seen
  int64_t rank_first = 0;     // the samples of the ranks before this one

  /// The first sample's index in the whole batch, which randomness follows.
  constexpr int64_t place() const { return rank_first + first; }
};
inline constexpr const char* kPieceInfo = "<piece>";
/// The inputs that the trainer adds for mixup: each sample's own share, and the labels of the one that it is mixed
/// with. The first holds the distribution's alpha as its `init`.
inline constexpr const char* kMixShare = "<own share>";
inline constexpr const char* kMixLabels = "<other labels>";

/// What the update leaves for the host, as the control state `kStepReport`. The parts of the loss follow it there.
struct StepReport {
  float loss = 0;
  float loss_scale = 0;  // that this step's gradients carry
  float learning_rate = 0;
  int32_t skipped = 0;
  float gradient_norm = 0;
};
inline constexpr const char* kStepReport = "report";
inline constexpr const char* kLoss = "loss";
/// Starts the name of each part's control state, where the loss has several.
inline constexpr std::string_view kLossPart = "loss: ";

}  // namespace snug
