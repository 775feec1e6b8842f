#include "snug/runtime/cpu/interpreter.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/cpu/primitives.h"
#include "snug/runtime/ir/state.h"
#include "snug/runtime/random.h"

namespace snug::cpu {
namespace {

// A tile spans the last two axes. The tiles that one sum takes in are shared among `slices` tasks.
struct Tiling {
  Shape sizes;  // a tile's
  Shape counts;
  std::vector<bool> summed;
  int64_t kept_tiles = 1;
  int64_t summed_tiles = 1;
  int64_t slices = 1;

  explicit Tiling(const Loop& loop) : sizes(loop.rank(), 1), counts(loop.rank()), summed(loop.rank()) {
    sizes.back() = std::min(loop.extents.back(), kTileLength);
    if (loop.rank() > 1) sizes.end()[-2] = std::min(loop.extents.end()[-2], kTileLength / sizes.back());
    for (int axis = 0; axis < loop.rank(); ++axis) {
      counts[axis] = ceil_div(loop.extents[axis], sizes[axis]);
      summed[axis] = loop.sum() && loop.sum()->strides[axis] == 0;
      (summed[axis] ? summed_tiles : kept_tiles) *= counts[axis];
    }
    slices = std::max<int64_t>(1, std::min(16 / kept_tiles, summed_tiles / 32));
  }
};

// Rows of an access or of a write within a tile.
struct Patch {
  int64_t address = 0;
  int64_t row_stride = 0;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t place = 0;  // of its first element in the tile
  int64_t width = 0;  // the tile's

  bool is_one_run() const { return stride == 1 && (rows == 1 || (row_stride == width && columns == width)); }

  template <typename Use>
  void for_each(const Use& use) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        use(place + row * width + column, address + row * row_stride + column * stride);
    }
  }
};

template <typename Move>
void with_bits(DType dtype, const Move& move) {
  size_of(dtype) == 4 ? move(uint32_t{}) : size_of(dtype) == 2 ? move(uint16_t{}) : move(uint8_t{});
}

bool is_its_own_register(DType dtype) { return size_of(dtype) == sizeof(float); }

// One thread's registers, each as long as a tile.
class Machine {
 public:
  Machine(const Loop& loop, const Call& call, const Tiling& tiling)
      : loop_(loop), call_(call), tiling_(tiling), first_(loop.rank()), end_(loop.rank()), values_(loop.code.size()) {
    assign_registers();
  }

  void move_to(int64_t kept, int64_t summed) {
    for (int axis = loop_.rank(); axis-- > 0;) {
      int64_t& rest = tiling_.summed[axis] ? summed : kept;
      first_[axis] = rest % tiling_.counts[axis] * tiling_.sizes[axis];
      end_[axis] = std::min(first_[axis] + tiling_.sizes[axis], loop_.extents[axis]);
      rest /= tiling_.counts[axis];
    }
    width_ = end_.back() - first_.back();
    count_ = loop_.rank() > 1 ? width_ * (end_.end()[-2] - first_.end()[-2]) : width_;
  }

  void run() {
    for (size_t i = 0; i < loop_.code.size(); ++i) {
      const Instruction& instruction = loop_.code[i];
      float* out = &registers_[register_of_[i] * kTileLength];
      values_[i] = out;
      if (instruction.read >= 0) {
        read(loop_.reads[instruction.read], i, out);
      } else if (instruction.kind != Primitive::number) {
        const auto argument = [&](int n) { return values_[std::max(instruction.arguments[n], 0)]; };
        compute(instruction.kind, {argument(0), argument(1), argument(2)}, out, count_);
      }
    }
  }

  void store(const Write& write, const Tensor& tensor) {
    const Patch patch = patch_of(write);
    const void* source = values_[write.value];
    if (!is_its_own_register(tensor.dtype)) {
      std::byte* target = patch.is_one_run() ? tensor.data + patch.address * size_of(tensor.dtype) : bytes_.data();
      convert(source, DType::f32, target, tensor.dtype, count_);
      if (patch.is_one_run()) return;
      source = target;
    }
    with_bits(tensor.dtype, [&]<typename Bits>(Bits) {
      if (patch.is_one_run())
        return void(std::memcpy(tensor.as<Bits>() + patch.address, source, count_ * sizeof(Bits)));
      patch.for_each([&](int64_t place, int64_t address) {
        std::memcpy(tensor.as<Bits>() + address, static_cast<const Bits*>(source) + place, sizeof(Bits));
      });
    });
  }

  /// `totals` has a place for each point of a whole tile.
  void add_to(const Write& write, double* totals) const {
    const float* x = values_[write.value];
    const int64_t pitch = tiling_.sizes.back();
    const int64_t run = width_ == pitch ? count_ : width_;
    for (int64_t done = 0; done < count_; done += run, totals += pitch) {
#pragma omp simd
      for (int64_t i = 0; i < run; ++i) totals[i] += x[done + i];
    }
  }

  /// Adds up the totals along a tile's summed axes, and calls `use(address, sum)`. The tile is the first of its sum.
  template <typename Use>
  void finish(const Write& write, double* totals, const Use& use) const {
    Patch patch = patch_of(write);
    patch.width = tiling_.sizes.back();
    if (patch.row_stride == 0) {
      for (int64_t row = 1; row < patch.rows; ++row) {
        for (int64_t i = 0; i < patch.columns; ++i) totals[i] += totals[row * patch.width + i];
      }
      patch.rows = 1;
    }
    const int64_t run = patch.stride == 0 ? std::exchange(patch.columns, 1) : 1;
    patch.for_each([&](int64_t place, int64_t address) {
      use(address, std::accumulate(totals + place, totals + place + run, 0.));
    });
  }

 private:
  // A register is taken again once its last reader has run. Numbers keep theirs, and are filled in once.
  void assign_registers() {
    const auto count = static_cast<int>(loop_.code.size());
    last_use_.assign(count, count);
    for (int i = 0; i < count; ++i) {
      for (const int argument : loop_.code[i].arguments) {
        if (argument >= 0 && loop_.code[argument].kind != Primitive::number) last_use_[argument] = i;
      }
    }
    for (const Write& write : loop_.writes) last_use_[write.value] = count;
    std::vector<int64_t> free;
    for (int i = 0; i < count; ++i) {
      if (free.empty() || loop_.code[i].kind == Primitive::number) {
        free.push_back(std::ssize(registers_) / kTileLength);
        registers_.insert(registers_.end(), kTileLength, loop_.code[i].number);
      }
      register_of_.push_back(free.back());
      free.pop_back();
      for (const int argument : loop_.code[i].arguments) {
        if (argument >= 0 && last_use_[argument] == i && std::ranges::count(free, register_of_[argument]) == 0)
          free.push_back(register_of_[argument]);
      }
    }
  }

  Patch patch_of(const Shape& strides, int64_t offset, const Shape& first, const Shape& end) const {
    const int last = loop_.rank() - 1;
    Patch patch{.address = offset, .stride = strides[last], .rows = 1, .width = width_};
    for (int axis = 0; axis <= last; ++axis) {
      const int64_t from = std::max(first[axis], first_[axis]);
      const int64_t count = std::min(end[axis], end_[axis]) - from;
      if (count <= 0) return {};
      patch.address += from * strides[axis];
      patch.place += (from - first_[axis]) * (axis == last ? 1 : width_);
      if (axis == last) patch.columns = count;
      if (axis == last - 1) std::tie(patch.rows, patch.row_stride) = std::pair(count, strides[axis]);
    }
    return patch;
  }
  Patch patch_of(const Access& part) const { return patch_of(part.strides, part.offset, part.first, part.end); }
  Patch patch_of(const Write& write) const { return patch_of(write.strides, 0, first_, end_); }

  void read(const Read& read, size_t instruction, float* out) {
    const Patch patch = patch_of(read.parts[0]);
    const bool whole = patch.rows * patch.columns == count_;
    if (read.loads() && whole && patch.is_one_run()) {
      const std::byte* source = call_.inputs[read.parts[0].input].data + patch.address * size_of(read.dtype);
      if (!is_its_own_register(read.dtype)) return convert(source, read.dtype, out, DType::f32, count_);
      // A value that is written must outlive the store of another output into its place.
      if (last_use_[instruction] == std::ssize(loop_.code))
        return void(std::memcpy(out, source, count_ * sizeof(float)));
      values_[instruction] = reinterpret_cast<const float*>(source);
      return;
    }
    if (read.loads()) return gather(read, whole, out);

    std::fill_n(out, count_, 0.F);
    const int input = read.parts[0].input;
    const PieceInfo piece = input < 0 ? PieceInfo() : *call_.inputs[input].as<PieceInfo>();
    const auto fill = [&](const auto& rule) {
      patch.for_each([&](int64_t place, int64_t address) { out[place] = static_cast<float>(rule(address)); });
    };
    switch (read.kind) {
      case Primitive::draw:
        return fill([&](int64_t at) {
          const uint64_t place = piece.place() * read.sample_elements + at;
          return static_cast<uint16_t>(random_bits(piece.random_key ^ read.key, place / 4) >> place % 4 * 16);
        });
      case Primitive::real: return fill([&](int64_t at) { return at < piece.samples * read.sample_elements; });
      case Primitive::samples: return fill([&](int64_t) { return piece.samples; });
      case Primitive::batch_samples: return fill([&](int64_t) { return piece.batch_samples; });
      default: return fill([](int64_t) { return 1; });
    }
  }

  void gather(const Read& read, bool whole, float* out) {
    void* staged = is_its_own_register(read.dtype) ? static_cast<void*>(out) : bytes_.data();
    with_bits(read.dtype, [&]<typename Bits>(Bits) {
      auto* target = static_cast<Bits*>(staged);
      if (!whole) std::memset(target, 0, count_ * sizeof(Bits));
      for (const Access& part : read.parts) {
        const Patch patch = patch_of(part);
        const Bits* source = call_.inputs[part.input].as<Bits>();
        if (patch.stride != 1 || patch.columns < 8) {
          patch.for_each([&](int64_t place, int64_t at) { std::memcpy(target + place, source + at, sizeof(Bits)); });
          continue;
        }
        for (int64_t row = 0; row < patch.rows; ++row) {
          std::memcpy(target + patch.place + row * width_, source + patch.address + row * patch.row_stride,
                      patch.columns * sizeof(Bits));
        }
      }
    });
    if (staged != out) convert(staged, read.dtype, out, DType::f32, count_);
  }

  const Loop& loop_;
  const Call& call_;
  const Tiling& tiling_;
  Shape first_;
  Shape end_;
  int64_t width_ = 0;
  int64_t count_ = 0;
  std::vector<int> last_use_;
  std::vector<int64_t> register_of_;
  std::vector<float> registers_;
  std::vector<const float*> values_;
  alignas(64) std::array<std::byte, 2 * kTileLength> bytes_;
};

void store_sum(const Write& write, const Tensor& tensor, int64_t address, double sum) {
  const auto scaled = static_cast<float>(sum * write.scale);
  convert(&scaled, DType::f32, tensor.data + address * size_of(tensor.dtype), tensor.dtype, 1);
}

}  // namespace

Bytes loop_workspace(const Loop& loop) {
  const int64_t slices = Tiling(loop).slices;
  const auto sums = std::ranges::count_if(loop.writes, [&](const Write& write) { return loop.sums(write); });
  return slices > 1 ? sums * slices * loop.sum()->type.elements() * Bytes{sizeof(double)} : 0;
}

void run_loop(const Loop& loop, const Call& call) {
  const Tiling tiling(loop);
  std::vector<int> sums;
  std::vector<int> stores;
  for (int i = 0; i < std::ssize(loop.writes); ++i) (loop.sums(loop.writes[i]) ? sums : stores).push_back(i);
  const int64_t results = sums.empty() ? 0 : loop.sum()->type.elements();
  const auto partial = [&](size_t sum, int64_t slice, int64_t address) -> double& {
    return reinterpret_cast<double*>(call.workspace.data())[(sum * tiling.slices + slice) * results + address];
  };

  const int64_t per_slice = ceil_div(tiling.summed_tiles, tiling.slices);
  parallel_for(tiling.kept_tiles * tiling.slices, ceil_div(128, per_slice), [&](int64_t first, int64_t count) {
    Machine machine(loop, call, tiling);
    std::vector<double> totals;
    for (int64_t task = first; task < first + count; ++task) {
      const int64_t kept = task / tiling.slices;
      const int64_t slice = task % tiling.slices;
      totals.assign(sums.size() * kTileLength, 0);
      for (int64_t tile = slice * per_slice; tile < std::min((slice + 1) * per_slice, tiling.summed_tiles); ++tile) {
        machine.move_to(kept, tile);
        machine.run();
        for (size_t s = 0; s < sums.size(); ++s) machine.add_to(loop.writes[sums[s]], &totals[s * kTileLength]);
        for (const int i : stores) machine.store(loop.writes[i], call.outputs[i]);
      }
      for (size_t s = 0; s < sums.size(); ++s) {
        machine.move_to(kept, 0);
        machine.finish(loop.writes[sums[s]], &totals[s * kTileLength], [&](int64_t address, double sum) {
          if (tiling.slices == 1) return store_sum(loop.writes[sums[s]], call.outputs[sums[s]], address, sum);
          partial(s, slice, address) = sum;
        });
      }
    }
  });

  for (size_t s = 0; tiling.slices > 1 && s < sums.size(); ++s) {
    for (int64_t address = 0; address < results; ++address) {
      double sum = 0;
      for (int64_t slice = 0; slice < tiling.slices; ++slice) sum += partial(s, slice, address);
      store_sum(loop.writes[sums[s]], call.outputs[sums[s]], address, sum);
    }
  }
}

}  // namespace snug::cpu
