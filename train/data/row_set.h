#pragma once

#include "snug/train/data/hold_out.h"
#include "snug/train/files/safetensors.h"

namespace snug {

/// Samples that are the rows of a file's tensors. They have no names, so each is known by its contents, and keeps its
/// side of a split when the file is renamed, sorted, cut or added to.
class RowSet : public Dataset {
 public:
  virtual uint64_t row_key(int64_t index) const = 0;
  /// Names the first NaN or infinity that these fields would get, as in "'x' holds nan in row 7 of 'inputs'".
  virtual std::string find_non_finite(const std::vector<Field>& /*fields*/) const { return ""; }

 protected:
  /// A checksum of a short row, or of stretches all along a long one.
  static uint64_t key_in(const SafetensorsFile& file, const SafetensorsFile::Entry& entry, int64_t row);
  HeldOut hold_out_rows(int64_t classes, const std::function<int64_t(int64_t)>& label_of, const ValSplit& split,
                        const std::string& source) const;
};

}  // namespace snug
