#pragma once

#include <map>
#include <vector>

#include "snug/runtime/ir/tensor_type.h"
#include "snug/train/files/input_file.h"

namespace snug {

using Metadata = std::map<std::string, std::string>;

/// In a model's folder, as Hugging Face's libraries name them.
inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr const char* kShardIndex = "model.safetensors.index.json";
inline constexpr const char* kAdapterFile = "adapter_model.safetensors";

/// Reads parts of a safetensors file on demand. A model's folder counts as one file, however many shards it has.
class SafetensorsFile {
 public:
  struct Entry {
    std::string name;
    std::string dtype;  // as the file spells it
    Shape shape;
    Bytes offset = 0;
    size_t shard = 0;

    bool is_float() const { return dtype.find('F') != std::string::npos; }
  };

  /// Checks the whole header. Throws InputError for a file that is missing, damaged or of another kind.
  explicit SafetensorsFile(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }
  /// Reads `count` elements from `first` on, converted to `dtype`.
  void read(const Entry& entry, int64_t first, int64_t count, void* target, DType dtype) const;

 private:
  void add_shard(const std::filesystem::path& path);

  std::string name_;
  std::vector<InputFile> shards_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

/// What precedes the data in a file of these float, int64 or byte tensors, stored in this order.
std::string safetensors_header(const std::vector<std::pair<std::string, TensorType>>& tensors, Metadata metadata = {});

}  // namespace snug
