#include "snug/train/files/safetensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <set>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/ir/limits.h"
#include "snug/runtime/text.h"
#include "snug/train/files/json_input.h"

namespace snug {
namespace {

using Json = nlohmann::json;

constexpr Bytes kLengthBytes = 8;
constexpr Bytes kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMostRank = 64;

struct Encoding {
  Bytes size;
  void (*decode)(const std::byte* source, void* target, DType dtype, int64_t count);
};

template <DType Stored>
void decode_native(const std::byte* source, void* target, DType dtype, int64_t count) {
  cpu::convert(source, Stored, target, dtype, count);
}

// For the types that snug's own tensors never have.
template <typename Stored>
void decode_widened(const std::byte* source, void* target, DType dtype, int64_t count) {
  constexpr bool kFloat = std::is_floating_point_v<Stored>;
  for (int64_t i = 0; i < count; ++i) {
    const auto value =
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number
        static_cast<std::conditional_t<kFloat, float, int64_t>>(reinterpret_cast<const Stored*>(source)[i]);
    cpu::convert(&value, kFloat ? DType::f32 : DType::i64, static_cast<std::byte*>(target) + i * size_of(dtype), dtype,
                 1);
  }
}

// With 4 bits of exponent there is no infinity, and only all ones are NaN.
template <int FractionBits>
void decode_byte_floats(const std::byte* source, void* target, DType dtype, int64_t count) {
  constexpr int kOne = 1 << FractionBits;
  constexpr int kBias = 63 >> FractionBits;
  constexpr int kFirstSpecial = FractionBits == 3 ? 0x7f : 0x7c;
  for (int64_t i = 0; i < count; ++i) {
    const int bits = std::to_integer<int>(source[i]) & 0x7f;
    const int exponent = bits / kOne;
    float value = std::ldexp(static_cast<float>(bits % kOne + (exponent > 0 ? kOne : 0)),
                             std::max(exponent, 1) - kBias - FractionBits);
    if (bits >= kFirstSpecial) value = bits % kOne == 0 ? INFINITY : NAN;
    if (std::to_integer<int>(source[i]) != bits) value = -value;
    cpu::convert(&value, DType::f32, static_cast<std::byte*>(target) + i * size_of(dtype), dtype, 1);
  }
}

// Converting a model to halves can take its counters along, and a cast of their infinities would be undefined.
void decode_floats_to_integers(const Encoding& encoding, const std::byte* source, void* target, DType dtype,
                               int64_t count) {
  constexpr auto kMost = static_cast<float>(kMostCount);
  for (int64_t i = 0; i < count; ++i) {
    float value = 0;
    encoding.decode(source + i * encoding.size, &value, DType::f32, 1);
    const auto whole = static_cast<int64_t>(std::isnan(value) ? 0 : std::clamp(value, -kMost, kMost));
    cpu::convert(&whole, DType::i64, static_cast<std::byte*>(target) + i * size_of(dtype), dtype, 1);
  }
}

const Encoding* find_encoding(const std::string& dtype) {
  static const std::map<std::string, Encoding> encodings{
      {"F64", {8, decode_widened<double>}},    {"F32", {4, decode_native<DType::f32>}},
      {"F16", {2, decode_native<DType::f16>}}, {"BF16", {2, decode_native<DType::bf16>}},
      {"I64", {8, decode_native<DType::i64>}}, {"U64", {8, decode_native<DType::i64>}},
      {"I32", {4, decode_native<DType::i32>}}, {"U32", {4, decode_widened<uint32_t>}},
      {"I16", {2, decode_widened<int16_t>}},   {"U16", {2, decode_widened<uint16_t>}},
      {"I8", {1, decode_widened<int8_t>}},     {"U8", {1, decode_native<DType::u8>}},
      {"BOOL", {1, decode_native<DType::u8>}}, {"F8_E4M3", {1, decode_byte_floats<3>}},
      {"F8_E5M2", {1, decode_byte_floats<2>}}};
  const auto found = encodings.find(dtype);
  return found == encodings.end() ? nullptr : &found->second;
}

const char* spelling_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "F32";
    case DType::f16: return "F16";
    case DType::bf16: return "BF16";
    case DType::u8: return "U8";
    default: return "I64";
  }
}

std::string read_header(const InputFile& file) {
  if (file.size() < kLengthBytes + 2)
    reject("'{}' is not a safetensors file: it has {} bytes", file.name(), file.size());
  std::string start(kLengthBytes + 1, 0);
  file.read(0, std::as_writable_bytes(std::span(start)));
  Bytes length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length < 2 || length > INT32_MAX || std::string_view("{ \t\r\n").find(start.back()) == std::string::npos) {
    const bool pickle = start.starts_with("PK") || start.starts_with("\x80");
    reject("'{}' is not a safetensors file{}", file.name(),
           pickle ? ": it looks like torch.save's; write it with safetensors.torch.save_file" : "");
  }
  if (length > kMaxHeaderBytes)
    reject("'{}' claims a header of {} bytes, but the most is {}", file.name(), length, kMaxHeaderBytes);
  if (kLengthBytes + length > file.size()) reject("'{}' is cut off inside its header", file.name());
  std::string header(length, 0);
  file.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

Shape read_shape(const InputFile& file, const std::string& name, const Json::array_t& extents) {
  if (extents.size() > kMostRank) reject("'{}': '{}' has more than {} axes", file.name(), name, kMostRank);
  Shape shape;
  int64_t room = kMostElements;
  for (const Json& extent : extents) room /= std::max<int64_t>(1, shape.emplace_back(whole_number(extent, INT64_MAX)));
  if (room == 0) reject("'{}': '{}' is {}, which is more than 2^42 elements", file.name(), name, to_string(shape));
  return shape;
}

// The format has the tensors fill the rest of the file exactly, which shows up a file that was altered on its way.
void check_filled(const InputFile& file, std::vector<std::pair<Bytes, Bytes>> spans, Bytes data_bytes) {
  std::ranges::sort(spans);
  Bytes filled = 0;
  for (const auto& [begin, end] : spans) {
    if (begin != filled) reject("'{}' is damaged: its tensors overlap or leave gaps", file.name());
    filled = end;
  }
  if (filled < data_bytes) reject("'{}' is damaged: {} bytes follow its last tensor", file.name(), data_bytes - filled);
}

std::vector<std::filesystem::path> shards_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  const auto holds = [&](const std::string& name) { return std::filesystem::exists(folder / name, ignored); };
  if (holds(kModelFile)) return {folder / kModelFile};
  if (!holds(kShardIndex)) {
    if (holds(kAdapterFile)) return {folder / kAdapterFile};
    reject("'{}' is a folder with no {}, {} or {}; snug reads weights only as safetensors", folder.string(), kModelFile,
           kShardIndex, kAdapterFile);
  }
  const std::string index = folder / kShardIndex;
  const auto names = read_json_file(index, "it does not list the shards", [](const Json& fields) {
    std::set<std::string> listed;
    for (const Json& name : fields.at("weight_map")) listed.insert(name.get<std::string>());
    return listed;
  });
  std::vector<std::filesystem::path> shards;
  for (const std::string& name : names) {
    if (name.find('/') != std::string::npos)
      reject("'{}' lists the shard '{}', which is in another folder", index, name);
    if (!holds(name))
      reject("the shard '{}' is missing; {} lists it as one of {}", (folder / name).string(), kShardIndex,
             names.size());
    shards.push_back(folder / name);
  }
  return shards;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : name_(path) {
  std::error_code ignored;
  for (const auto& shard : std::filesystem::is_directory(path, ignored) ? shards_in(path) : std::vector{path})
    add_shard(shard);
}

void SafetensorsFile::add_shard(const std::filesystem::path& path) {
  const InputFile& file = shards_.emplace_back(InputFile::open(path));
  const std::string header = read_header(file);
  const Bytes data_start = kLengthBytes + std::ssize(header);
  const Bytes data_bytes = file.size() - data_start;
  std::vector<std::pair<Bytes, Bytes>> spans;
  read_json(
      header, fmt::format("'{}' is damaged: its header is not a table of tensors", file.name()),
      [&](const Json& table) {
        for (const auto& [key, fields] : table.get_ref<const Json::object_t&>()) {
          if (key == "__metadata__") {
            if (!fields.is_null()) metadata_ = fields.get<Metadata>();
            continue;
          }
          if (entries_.contains(key)) reject("'{}' holds '{}', and so does another shard", file.name(), key);
          const Json& offsets = fields.at("data_offsets");
          const auto [begin, end] =
              spans.emplace_back(whole_number(offsets.at(0), INT64_MAX), whole_number(offsets.at(1), INT64_MAX));
          if (end < begin) reject("'{}' is damaged: '{}' has impossible offsets", file.name(), key);
          const Shape shape = read_shape(file, key, fields.at("shape").get_ref<const Json::array_t&>());
          if (end > data_bytes) reject("'{}' is cut off: '{}' ends past the end of the file", file.name(), key);
          const Entry& entry = entries_[key] = {key, fields.at("dtype").get<std::string>(), shape, data_start + begin,
                                                shards_.size() - 1};
          // The narrowest of the types that snug does not read has 4 bits.
          const Encoding* encoding = find_encoding(entry.dtype);
          if (encoding ? element_count(shape) * encoding->size != end - begin : element_count(shape) / 2 > end - begin)
            reject("'{}' is damaged: '{}' has {} bytes for the shape {}", file.name(), key, end - begin,
                   to_string(shape));
        }
      });
  check_filled(file, std::move(spans), data_bytes);
}

void SafetensorsFile::read(const Entry& entry, int64_t first, int64_t count, void* target, DType dtype) const {
  const Encoding* encoding = find_encoding(entry.dtype);
  if (!encoding) reject("'{}': '{}' is of type {}, which snug does not read", name(), entry.name, entry.dtype);
  constexpr int64_t kChunk = 8192;
  alignas(double) std::array<std::byte, kChunk * sizeof(double)> raw;
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t length = std::min(kChunk, count - done);
    shards_[entry.shard].read(entry.offset + (first + done) * encoding->size,
                              std::span(raw).first(length * encoding->size));
    std::byte* values = static_cast<std::byte*>(target) + done * size_of(dtype);
    if (entry.is_float() && !TensorType{{}, dtype}.is_float()) {
      decode_floats_to_integers(*encoding, raw.data(), values, dtype, length);
    } else {
      encoding->decode(raw.data(), values, dtype, length);
    }
  }
}

std::string safetensors_header(const std::vector<std::pair<std::string, TensorType>>& tensors, Metadata metadata) {
  metadata["format"] = "pt";
  Json table{{"__metadata__", metadata}};
  Bytes offset = 0;
  for (const auto& [name, type] : tensors) {
    if (as_utf8(name) != name) reject("cannot save '{}': the name of a tensor in a file must be UTF-8", as_utf8(name));
    if (table.contains(name)) reject("cannot save '{}': a file has that name for something else", name);
    table[name] = {
        {"dtype", spelling_of(type.dtype)}, {"shape", type.shape}, {"data_offsets", {offset, offset + type.bytes()}}};
    offset += type.bytes();
  }
  std::string text = dump_within_limits(table, "the table of tensors");
  const Bytes length = round_up(std::ssize(text), kLengthBytes);  // so that the data is aligned
  if (length > kMaxHeaderBytes)
    reject("the names and notes take {} bytes, but a file has room for {}", length, kMaxHeaderBytes);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace snug
