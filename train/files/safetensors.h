#pragma once

#include <map>
#include <vector>

#include "snug/runtime/ir/tensor_type.h"
#include "snug/train/files/input_file.h"

namespace snug {

using Metadata = std::map<std::string, std::string>;

/// Reads parts of a safetensors file on demand.
class SafetensorsFile {
 public:
  struct Entry {
    std::string name;
    std::string dtype;  // as the file spells it
    Shape shape;
    Bytes offset = 0;

    bool is_float() const { return dtype.find('F') != std::string::npos; }
  };

  /// Checks the whole header. Throws InputError for a file that is missing, damaged or of another kind.
  explicit SafetensorsFile(const std::filesystem::path& path);

  const std::string& name() const { return file_.name(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }
  /// Reads `count` elements from `first` on, converted to `dtype`.
  void read(const Entry& entry, int64_t first, int64_t count, void* target, DType dtype) const;

 private:
  InputFile file_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

/// What precedes the data in a file of these FP32, int64 or byte tensors, stored in this order.
std::string safetensors_header(const std::vector<std::pair<std::string, TensorType>>& tensors, Metadata metadata = {});

}  // namespace snug
