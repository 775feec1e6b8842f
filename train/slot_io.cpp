#include "snug/train/slot_io.h"

#include <algorithm>

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/random.h"
#include "snug/train/layout.h"

namespace snug {
namespace {

// Calls `work(first entry, entries, host values, stored bytes)` for about 1 MiB of the leading axis at a time.
template <typename Work>
void for_chunks(const TensorType& type, const Work& work) {
  const int64_t entry = entry_elements(type);
  const int64_t entries = type.elements() / entry;
  const int64_t step = std::clamp<int64_t>((1 << 18) / entry, 1, entries);
  std::vector<std::byte> host(step * entry * size_of(type.host_dtype()));
  std::vector<std::byte> stored(step * entry * size_of(type.dtype));
  for (int64_t first = 0; first < entries; first += step) {
    const int64_t count = std::min(step, entries - first);
    work(first * entry, count, host.data(), std::span(stored).first(count * entry * size_of(type.dtype)));
  }
}

float initial_value(const Init& init, uint64_t key, int64_t place) {
  switch (init.kind) {
    case Init::Kind::normal: return init.amount * random_normal(key, place);
    case Init::Kind::uniform: return init.amount * (2 * random_uniform(key, place) - 1);
    case Init::Kind::values: return (*init.given)[place];
    default: return init.amount;
  }
}

}  // namespace

void SlotIo::write(const Slot& slot, const Chunk& fill) const {
  for_chunks(slot.type, [&](int64_t first, int64_t entries, void* host, std::span<std::byte> stored) {
    fill(first, entries * entry_elements(slot.type), host);
    to_storage(host, slot.type, entries, stored.data());
    backend_.write(&executor_.memory(slot.region())[first * size_of(slot.type.dtype)], stored);
  });
}

void SlotIo::read(const Slot& slot, const Chunk& use) const {
  for_chunks(slot.type, [&](int64_t first, int64_t entries, void* host, std::span<std::byte> stored) {
    backend_.read(&executor_.memory(slot.region())[first * size_of(slot.type.dtype)], stored);
    from_storage(stored.data(), slot.type, entries, host);
    use(first, entries * entry_elements(slot.type), host);
  });
}

void SlotIo::initialise(const Slot& slot, uint64_t seed) const {
  if (slot.init.amount == 0 && !slot.init.given) return;  // slots start as zeros
  const uint64_t key = random_key(seed, slot.name);
  write(slot, [&](int64_t first, int64_t count, void* values) {
    cpu::parallel_for(count, 1 << 13, [&](int64_t begin, int64_t length) {
      for (int64_t i = begin; i < begin + length; ++i)
        static_cast<float*>(values)[i] = initial_value(slot.init, key, first + i);
    });
  });
}

Array SlotIo::read_array(const Slot& slot) const {
  Array array{slot.type.shape, std::vector<float>(slot.type.elements())};
  read(slot, [&](int64_t first, int64_t count, void* values) {
    cpu::convert(values, slot.type.host_dtype(), &array.values[first], DType::f32, count);
  });
  return array;
}

}  // namespace snug
