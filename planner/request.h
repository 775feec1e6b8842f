#pragma once

#include <optional>

#include "snug/ops/optimizer/groups.h"
#include "snug/planner/plan.h"
#include "snug/runtime/profile.h"

namespace snug {

/// Whether pictures run in strips where the options do not ask for them.
enum class Strips : uint8_t {
  automatic,  // a Chooser also weighs `always`, if the pictures are large
  always,
  never,
};

/// All that a plan follows from.
struct Request {
  Model model;
  std::optional<Optimizer> optimizer;  // none for a plan that only evaluates
  PlanOptions options;
  DeviceProfile device;
  Strips strips = Strips::automatic;
  uint32_t search_seed = 1;  // only a benchmark of the search changes it

  int ranks() const { return options.ranks > 1 ? options.ranks : 1; }
  /// The most samples of a batch that one rank takes.
  int64_t rank_batch() const { return (options.batch + ranks() - 1) / ranks(); }
  double link_rate() const {
    return options.link_bytes_per_second > 0 ? options.link_bytes_per_second : device.ranks_bytes_per_second;
  }
  bool may_shard() const {
    return ranks() > 1 && optimizer && is_elementwise(*optimizer) && options.shard != Shard::never;
  }
  /// A Chooser weighs `automatic` by making a request for `always` too.
  bool shards() const { return may_shard() && options.shard == Shard::always; }
  bool in_strips() const { return strips == Strips::always || options.tile > 0; }
  bool may_choose_strips() const { return strips == Strips::automatic && !in_strips() && options.tile_bytes > 0; }
  bool may_offload() const { return options.offload && device.link_bytes_per_second > 0; }
  /// `make_request` fills it in for a device that is at hand. A named card's machine is not known.
  Bytes host_limit() const { return options.offload_limit.value_or(64_GiB); }
  DType precision() const {
    if (options.precision == Precision::bf16) return DType::bf16;
    const bool half = options.precision == Precision::automatic ? device.gpu : options.precision == Precision::fp16;
    return half ? DType::f16 : DType::f32;
  }
};

}  // namespace snug
