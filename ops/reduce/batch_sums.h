#pragma once

#include "snug/runtime/ir/graph.h"

// A piece holds only its part of a sum over the batch's samples. These convert between parts and wholes, so that a loss
// means the same however the batch is split.
namespace snug {

/// The states that a value is computed from.
struct Origins {
  bool weights = false;
  bool batch = false;
};
Origins origins_of(Value value);

/// `value` as the op `reader` needs it, if that is not linear in it. A sum of inputs alone is taken over the whole
/// batch before the first piece. Any other sum is scaled up from the piece's part, which couples the samples.
Value whole(Value value, std::string_view reader);

/// The piece's part of a value that is the same in every piece. Other values are returned as they are.
Value part_of(Value value);

/// The name of the op that `whole_batch` makes.
inline constexpr std::string_view kWholeBatch = "whole_batch";

}  // namespace snug
