#include "snug/train/loop/slot_io.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <numeric>

#include "snug/ops/linear/nf4.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/random.h"
#include "snug/train/data/layout.h"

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

// The same for a 4-bit weight, with `work(first element, host values, blocks, where they lie)`. A chunk is whole rows
// and whole blocks.
template <typename Work>
void for_nf4_chunks(const Slot& slot, const Executor& executor, const Work& work) {
  const int64_t step = round_up(1 << 17, std::lcm(entry_elements(slot.type), kNf4Block));
  std::vector<float> host;
  std::vector<Nf4Block> blocks;
  for (int64_t first = 0; first < slot.type.elements(); first += step) {
    host.resize(std::min(step, slot.type.elements() - first));
    blocks.resize(ceil_div(std::ssize(host), kNf4Block));
    work(first, std::span(host), std::span(blocks),
         &executor.memory(slot.region())[first / kNf4Block * kNf4BlockBytes]);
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

SlotIo::SlotIo(Backend& backend, const Executor& executor, const StepPlan& plan, Peers& peers)
    : peers(peers), backend_(backend), executor_(executor) {
  for (const Slot& slot : plan.slots) {
    for (const auto& [parameter, first] : slot.copied) copies_[parameter].push_back(&slot);
  }
}

std::pair<std::span<std::byte>, std::byte*> SlotIo::own_part(const Slot& slot, Bytes at,
                                                             std::span<std::byte> stored) const {
  const Bytes shard = slot.shards.elements * size_of(slot.type.dtype);
  const Bytes begin = shard * peers.rank();
  const Bytes from = std::max(at, begin);
  const Bytes to = std::min(at + std::ssize(stored), begin + shard);
  if (from >= to) return {};
  return {stored.subspan(from - at, to - from),
          &executor_.memory(slot.region())[from - (slot.shards.held == 1 ? begin : 0)]};
}

void SlotIo::write_chunk(const Slot& slot, int64_t first, int64_t entries, const void* host,
                         std::span<std::byte> stored) const {
  to_storage(host, slot.type, entries, stored.data());
  if (peers.size() > 1) checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(stored.data()), stored.size());
  const Bytes at = first * size_of(slot.type.dtype);
  if (!is_scattered(slot)) {
    backend_.write(&executor_.memory(slot.region())[at], stored);
  } else if (const auto [own, place] = own_part(slot, at, stored); place) {
    backend_.write(place, own);
  }
  if (slot.role != Role::parameter || !copies_.contains(slot.name)) return;
  for (const Slot* copy : copies_.at(slot.name)) {
    TensorType narrow = slot.type;
    narrow.dtype = copy->type.dtype;
    const std::span cast = stored.first(entries * entry_elements(narrow) * size_of(narrow.dtype));
    to_storage(host, narrow, entries, cast.data());
    backend_.write(&executor_.memory(copy->region())[(copy->copied.at(slot.name) + first) * size_of(narrow.dtype)],
                   cast);
  }
}

void SlotIo::read_chunk(const Slot& slot, int64_t first, int64_t entries, void* host,
                        std::span<std::byte> stored) const {
  const Bytes at = first * size_of(slot.type.dtype);
  if (is_scattered(slot)) {
    const auto [own, place] = own_part(slot, at, stored);
    if (place) backend_.read(place, own);
    auto* next = reinterpret_cast<char*>(stored.data());
    for (const std::string& part :
         peers.exchange("reading " + slot.name, {reinterpret_cast<const char*>(own.data()), own.size()}))
      next = std::ranges::copy(part, next).out;
  } else {
    backend_.read(&executor_.memory(slot.region())[at], stored);
    peers.check();  // an aborted collective leaves anything
  }
  from_storage(stored.data(), slot.type, entries, host);
}

void SlotIo::write(const Slot& slot, const Chunk& fill) const {
  if (slot.nf4) {
    return for_nf4_chunks(
        slot, executor_, [&](int64_t first, std::span<float> host, std::span<Nf4Block> blocks, std::byte* place) {
          fill(first, std::ssize(host), host.data());
          pack_nf4(host, blocks.data());
          if (peers.size() > 1)
            checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(blocks.data()), blocks.size_bytes());
          backend_.write(place, std::as_bytes(blocks));
        });
  }
  for_chunks(slot.type, [&](int64_t first, int64_t entries, void* host, std::span<std::byte> stored) {
    fill(first, entries * entry_elements(slot.type), host);
    write_chunk(slot, first, entries, host, stored);
  });
}

void SlotIo::read(const Slot& slot, const Chunk& use) const {
  if (slot.nf4) {
    return for_nf4_chunks(slot, executor_,
                          [&](int64_t first, std::span<float> host, std::span<Nf4Block> blocks, std::byte* place) {
                            backend_.read(place, std::as_writable_bytes(blocks));
                            unpack_nf4(blocks.data(), host);
                            use(first, std::ssize(host), host.data());
                          });
  }
  for_chunks(slot.type, [&](int64_t first, int64_t entries, void* host, std::span<std::byte> stored) {
    read_chunk(slot, first, entries, host, stored);
    use(first, entries * entry_elements(slot.type), host);
  });
}

void SlotIo::exchange(const Slot& one, const Slot& other) const {
  std::vector<float> held;
  for_chunks(one.type, [&](int64_t first, int64_t entries, void* host, std::span<std::byte> stored) {
    held.resize(entries * entry_elements(one.type));
    read_chunk(one, first, entries, host, stored);
    read_chunk(other, first, entries, held.data(), stored);
    write_chunk(one, first, entries, held.data(), stored);
    write_chunk(other, first, entries, host, stored);
  });
}

void SlotIo::write_alike(const std::string& what, const std::function<void()>& work) const {
  checksum_ = 0;
  peers.together("loading " + what, work);
  peers.agree("loading " + what, fmt::format("{} with the checksum {:08x}", what, checksum_));
}

void SlotIo::initialise(const Slot& slot, uint64_t seed) const {
  if (slot.init.open) {
    const Init::Stream stream = slot.init.open();
    return write(slot, [&](int64_t /*first*/, int64_t count, void* values) { stream(count, values); });
  }
  if (slot.init.amount == 0 && !slot.init.given) return;  // slots start as zeros
  const uint64_t key = random_key(seed, slot.name);
  const int64_t row = entry_elements(slot.type);
  write(slot, [&](int64_t first, int64_t count, void* values) {
    cpu::parallel_for(count, 1 << 13, [&](int64_t begin, int64_t length) {
      for (int64_t i = begin; i < begin + length; ++i)
        static_cast<float*>(values)[i] = initial_value(slot.init, key, first + i);
    });
    const int64_t zeros = slot.init.zero_row * row - first;
    if (zeros >= 0 && zeros < count) std::fill_n(static_cast<float*>(values) + zeros, row, 0);
  });
}

Array SlotIo::read_array(const Slot& slot) const {
  Array array{slot.type.shape, std::vector<float>(slot.type.elements())};
  if (is_scattered(slot) || slot.nf4) {
    read(slot, [&](int64_t first, int64_t count, void* values) {
      cpu::convert(values, slot.type.host_dtype(), &array.values[first], DType::f32, count);
    });
    return array;
  }
  // One sample of an output can be a large part of the budget, so this takes a few of its pixels at a time.
  const int64_t channels = slot.type.permuted() ? slot.type.channels() : 1;
  const int64_t plane = slot.type.permuted() ? entry_elements(slot.type) / channels : slot.type.elements();
  const int64_t step = std::clamp<int64_t>((1 << 17) / channels, 1, plane);
  const Bytes element = size_of(slot.type.dtype);
  std::vector<std::byte> stored(step * channels * element);
  std::vector<std::byte> host(step * channels * size_of(slot.type.host_dtype()));
  for (int64_t start = 0; start < slot.type.elements(); start += channels * plane) {
    for (int64_t pixel = 0; pixel < plane; pixel += step) {
      const int64_t count = std::min(step, plane - pixel);
      backend_.read(&executor_.memory(slot.region())[(start + pixel * channels) * element],
                    std::span(stored).first(count * channels * element));
      peers.check();
      from_storage(stored.data(), {{1, channels, count, 1}, slot.type.dtype}, 1, host.data());
      for (int64_t c = 0; c < channels; ++c) {
        cpu::convert(&host[c * count * size_of(slot.type.host_dtype())], slot.type.host_dtype(),
                     &array.values[start + c * plane + pixel], DType::f32, count);
      }
    }
  }
  return array;
}

}  // namespace snug
