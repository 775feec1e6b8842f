#include "snug/import/file/stored.h"

#include <algorithm>
#include <cstring>

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/text.h"

namespace snug::pt2 {
namespace {

Bytes width_of(ScalarType type) {
  using enum ScalarType;
  return type == i64 || type == f64                   ? 8
         : type == i32 || type == f32                 ? 4
         : type == i16 || type == f16 || type == bf16 ? 2
                                                      : 1;
}

// The elements from its first to its last in memory. A double cannot overflow.
double span_of(const Meta& meta) {
  double span = 1;
  for (size_t axis = 0; axis < meta.shape.size(); ++axis)
    span += static_cast<double>(meta.shape[axis] - 1) * static_cast<double>(meta.strides[axis]);
  return span;
}

template <typename Target>
void decode(const std::byte* bytes, ScalarType type, Target* target, int64_t count) {
  const auto from = [&]<typename Type>(Type element) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&element, bytes + i * sizeof(Type), sizeof(Type));
      target[i] = static_cast<Target>(element);  // NOLINT(bugprone-signed-char-misuse)
    }
  };
  switch (type) {
    case ScalarType::i8: return from(int8_t{});
    case ScalarType::i16: return from(int16_t{});
    case ScalarType::i32: return from(int32_t{});
    case ScalarType::i64: return from(int64_t{});
    case ScalarType::f32: return from(float{});
    case ScalarType::f64: return from(double{});
    case ScalarType::f16:
    case ScalarType::bf16: {
      std::vector<float> wide(count);
      cpu::convert(bytes, type == ScalarType::f16 ? DType::f16 : DType::bf16, wide.data(), DType::f32, count);
      return decode(reinterpret_cast<const std::byte*>(wide.data()), ScalarType::f32, target, count);
    }
    default: return from(uint8_t{});
  }
}

// Gives the bytes of the elements in row-major order. Only a tensor that lies otherwise is read whole.
Archive::Reader in_row_major(const Stored& stored) {
  const Meta& meta = stored.meta;
  const Bytes width = width_of(meta.type);
  Archive::Reader reader = stored.archive->open(stored.entry, meta.offset * width);
  if (meta.contiguous()) return reader;
  const auto whole = std::make_shared<std::vector<std::byte>>(static_cast<Bytes>(span_of(meta)) * width);
  reader(whole->data(), std::ssize(*whole));
  return [whole, meta, width, next = int64_t{0}](void* bytes, Bytes count) mutable {
    for (Bytes at = 0; at < count; at += width) {
      int64_t place = 0;
      int64_t rest = next++;
      for (size_t axis = meta.shape.size(); axis-- > 0; rest /= meta.shape[axis])
        place += rest % meta.shape[axis] * meta.strides[axis];
      std::memcpy(static_cast<std::byte*>(bytes) + at, whole->data() + place * width, width);
    }
  };
}

template <typename Target>
Init::Stream stream_of(const Stored& stored) {
  return [reader = in_row_major(stored), type = stored.meta.type](int64_t count, void* values) {
    std::vector<std::byte> bytes(count * width_of(type));
    reader(bytes.data(), std::ssize(bytes));
    decode(bytes.data(), type, static_cast<Target*>(values), count);
  };
}

}  // namespace

bool Stored::has_data() const {
  const Bytes size = archive->size(entry);
  const double needed = (span_of(meta) + static_cast<double>(meta.offset)) * static_cast<double>(width_of(meta.type));
  if (size > 0 && static_cast<double>(size) < needed) {
    reject("'{}' is damaged: {} has {} bytes, too few for a tensor of {}", archive->name(), printable(entry), size,
           to_string(meta.shape));
  }
  return size > 0;
}

Init::Stream Stored::stream(DType dtype) const {
  return dtype == DType::f32  ? stream_of<float>(*this)
         : dtype == DType::u8 ? stream_of<uint8_t>(*this)
                              : stream_of<int64_t>(*this);
}

std::vector<double> Stored::numbers() const {
  std::vector<double> all(element_count(meta.shape));
  stream_of<double> (*this)(std::ssize(all), all.data());
  return all;
}

}  // namespace snug::pt2
