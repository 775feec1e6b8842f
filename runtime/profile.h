#pragma once

#include <string>

#include "snug/runtime/bytes.h"

namespace snug {

/// All that planning needs to know about a device, so that it works with none at hand.
struct DeviceProfile {
  bool gpu = false;
  std::string description;
  Bytes total_bytes = 0;
  Bytes free_bytes = 0;
  int architecture = 0;  // a GPU's, as 10 * major + minor

  Bytes overhead_bytes = 0;  // what snug holds outside the arena: context, library code, threads
  Bytes overhead_bytes_per_launch = 0;
  bool overhead_known = true;
  Bytes startup_bytes = 0;  // held for a moment before the arena is taken
  Bytes workspace_limit = 0;

  // The roofline: the rates of a large copy and a large matrix product, not the data sheet's.
  double bytes_per_second = 0;
  double fp16_flops_per_second = 0;
  double fp32_flops_per_second = 0;
  double seconds_per_launch = 0;
  double link_bytes_per_second = 0;  // to or from pinned host memory, both at once; 0 where nothing can be offloaded

  // What several ranks add to the overhead, and the rate between them if the user states none.
  Bytes ranks_overhead_bytes = 0;
  double ranks_bytes_per_second = 0;

  bool runs_bf16() const { return !gpu || architecture >= 80; }
};

/// The most that a GPU holds to map so much pinned memory.
constexpr Bytes page_table_bytes(Bytes pinned) { return pinned / 256; }

}  // namespace snug
