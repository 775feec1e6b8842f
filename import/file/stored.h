#pragma once

#include <memory>
#include <string>
#include <vector>

#include "snug/import/file/archive.h"
#include "snug/import/file/program.h"
#include "snug/runtime/ir/value.h"

namespace snug::pt2 {

/// A tensor in the archive.
struct Stored {
  std::shared_ptr<const Archive> archive;
  std::string entry;
  Meta meta;

  /// False for one from the `meta` device. Throws InputError if the entry is too short for it.
  bool has_data() const;
  /// Its elements in row-major order, as FP32, int64 or bytes.
  Init::Stream stream(DType dtype) const;
  std::vector<double> numbers() const;
};

}  // namespace snug::pt2
