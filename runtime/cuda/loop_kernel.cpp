#include "snug/runtime/cuda/loop_kernel.h"

#include <algorithm>
#include <set>
#include <vector>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cuda/context.h"
#include "snug/runtime/cuda/jit.h"
#include "snug/runtime/cuda/loop_text.h"
#include "snug/runtime/cuda/loop_writer.h"
#include "snug/runtime/ir/loop_op.h"
#include "snug/runtime/ir/state.h"

namespace snug::cuda {
namespace {

constexpr int kAddedAtOnce = 8;  // sums that a block of "add_slices" finishes; their parts are one 32-byte sector

// 32-bit arithmetic is several times faster. The margin is for the items past the end that a last turn names.
bool needs_wide_indices(const Loop& loop) {
  int64_t most = loop.points();
  for (const Read& read : loop.reads) {
    for (const Access& part : read.parts) {
      int64_t last = part.offset;
      for (int axis = 0; axis < loop.rank(); ++axis) last += part.strides[axis] * (part.end[axis] - 1);
      most = std::max(most, last);
    }
  }
  return most > INT32_MAX;
}

class KernelWriter : public LoopWriter {
 public:
  KernelWriter(const Loop& loop, const LoopSchedule& schedule) : LoopWriter(loop, schedule), loop_(loop), s_(schedule) {
    line("{}\nusing Index = {};", loop_library(), needs_wide_indices(loop) ? "u64" : "unsigned");
    for (int o = 0; o < std::ssize(loop.writes); ++o) {
      if (loop.sums(loop.writes[o])) sums_.push_back(o);
    }
  }

  void write_sweep() {
    open_kernel("loop");
    line("const int kept_thread = threadIdx.x {} {}, swept_thread = threadIdx.x {} {};", s_.keeps_last ? '%' : '/',
         s_.keeps_last ? s_.kept_threads : s_.swept_threads, s_.keeps_last ? '/' : '%',
         s_.keeps_last ? s_.kept_threads : s_.swept_threads);
    line("const unsigned kept_blocks = {};",
         s_.kept.empty() ? "1" : fmt::format("(kept + {}) / {}", s_.kept_threads - 1, s_.kept_threads));
    line("const Index block = blockIdx.x % kept_blocks, slice = blockIdx.x / kept_blocks;");
    line("const Index own = block * {} + kept_thread;", s_.kept_threads);
    for (const int o : sums_) line("float sum{}[{}] = {{}};", o, std::max(2, s_.lanes));

    line("if (own < kept) {{");
    decode(s_.kept, "own", 'b', s_.lanes);
    place_in_sweep("0");
    pick_parts();
    compute_steady();
    const int turn = s_.swept_threads * s_.depth;
    line("for (Index first = slice * {0} + swept_thread; first < swept; first += slices * {0}) {{", turn);
    declare_loads(false, s_.depth);
    open_unrolled('d', s_.depth);
    place_in_sweep("min(first + d * {}, swept - 1)");
    load_all(false, "d");
    line("}}");
    open_unrolled('d', s_.depth);
    line("if (first + d * {} >= swept) break;", s_.swept_threads);
    place_in_sweep("first + d * {}");
    compute("d");
    line("}}\n}}\n}}");

    if (!sums_.empty()) add_up_block();
    line("}}");
    if (!sums_.empty() && s_.slices > 1) write_add_slices();
  }

  void write_tiles() {
    constexpr int kTile = LoopSchedule::kTile;
    const int last = loop_.rank() - 1;
    const int64_t tiles_along = ceil_div(loop_.extents[last], kTile);
    const int64_t tiles_across = ceil_div(loop_.extents[s_.across], kTile);
    AxisOrder others = row_major_order(last);
    std::erase(others, s_.across);
    const auto open_point = [&] {
      line("const Index b{} = blockIdx.x % {} * {} + along;", last, tiles_along, kTile);
      line("const Index b{} = blockIdx.x / {} % {} * {} + across;", s_.across, tiles_along, tiles_across, kTile);
      line("if (b{} < {} && b{} < {}) {{", last, loop_.extents[last], s_.across, loop_.extents[s_.across]);
    };

    open_kernel("loop");
    decode(others, fmt::format("blockIdx.x / {}", tiles_along * tiles_across), 'b', 1);
    constexpr int kTurns = kTile * kTile / LoopSchedule::kThreads;
    for (const int read : s_.turned) {
      line("__shared__ float tile{}[{}][{}];", read, kTile, kTile + 1);
      line("Pack<{}, 1> x{}[{}] = {{}};", type_name(loop_.reads[read].dtype), read, kTurns);
      const auto open_turn = [&] {
        open_unrolled('t', kTurns);
        line("const int across = threadIdx.x % {0}, along = threadIdx.x / {0} + t * {1};", kTile, kTile / kTurns);
      };
      open_turn();
      open_point();
      load(read, fmt::format("x{}[t]", read), 'b');
      line("}}\n}}");
      open_turn();
      line("tile{0}[along][across] = x{0}[t][0];\n}}", read);
    }
    line("__syncthreads();");

    const int row_threads = kTile / s_.lanes;
    open_unrolled('t', kTurns / s_.lanes);
    line("const int along = threadIdx.x % {0} * {1}, across = threadIdx.x / {0} + t * {2};", row_threads, s_.lanes,
         LoopSchedule::kThreads / row_threads);
    open_point();
    declare_loads(false, 1);
    load_all(false, "0");
    compute("0");
    line("}}\n}}\n}}");
  }

 private:
  void open_kernel(const char* name) {
    line("extern \"C\" __global__ void __launch_bounds__({}) {}(", LoopSchedule::kThreads, name);
    for (const auto& [input, bytes] : loop_.bytes_by_input()) line("const void* in{},", input);
    for (size_t o = 0; o < loop_.writes.size(); ++o) line("{}* out{},", type_name(loop_.writes[o].type.dtype), o);
    line("float* partial, u64 kept_items, u64 swept_items, u64 slice_count) {{");
    line("const Index kept = kept_items, swept = swept_items, slices = slice_count;");
    std::set<int> pieces;
    for (const Read& read : loop_.reads) {
      if (!read.loads() && read.parts[0].input >= 0 && pieces.insert(read.parts[0].input).second) {
        line("u64 piece{0}[{1}];\nfor (int i = 0; i < {1}; ++i) piece{0}[i] = ((const u64*)in{0})[i];",
             read.parts[0].input, sizeof(PieceInfo) / sizeof(int64_t));
      }
    }
  }

  void place_in_sweep(std::string_view pattern) {
    // A sum turns back. It then starts on what was written last, and ends where the next loop starts, both in L2.
    line("const Index item = {}({});", s_.keeps_last && !sums_.empty() ? "swept - 1 - " : "",
         fmt::format(fmt::runtime(pattern), s_.swept_threads));
    if (s_.flat) line("const Index flat = item * {};", s_.lanes);
    decode(s_.swept, s_.flat ? "flat" : "item", 'b', s_.flat ? 1 : s_.lanes);
  }

  int sums_of_item() const { return s_.keeps_last ? s_.lanes : 1; }

  // `total` is the sum for the `element`th point of the kept axes.
  void store_total(int output) {
    const Write& write = loop_.writes[output];
    decode(s_.kept, "element", 'c', 1);
    line("total *= {};\nstore<1>(out{} + {}, &total);", literal(write.scale), output,
         address(access_of(loop_, write), 'c'));
  }

  std::string partial(size_t sum) const {
    return fmt::format("partial[({} * slices + slice) * (kept * {}) + element]", sum, sums_of_item());
  }

  void add_up_block() {
    const int columns = s_.kept_threads * sums_of_item();
    const int rows = s_.keeps_last ? s_.swept_threads : static_cast<int>(ceil_div(s_.swept_threads, 32));
    line("__shared__ float shared[{}][{}];", rows, columns);
    for (size_t sum = 0; sum < sums_.size(); ++sum) {
      const int o = sums_[sum];
      if (sum > 0) line("__syncthreads();");
      if (s_.keeps_last) {
        open_unrolled('l', s_.lanes);
        line("shared[swept_thread][kept_thread * {} + l] = sum{}[l];\n}}", s_.lanes, o);
      } else {
        line("sum{0}[0] += sum{0}[1];", o);
        for (int apart = std::min(s_.swept_threads, 32) / 2; apart > 0; apart /= 2)
          line("sum{0}[0] += __shfl_xor_sync(~0u, sum{0}[0], {1});", o, apart);
        line("if (swept_thread % 32 == 0) shared[swept_thread / 32][kept_thread] = sum{}[0];", o);
      }
      line("__syncthreads();\nfor (int column = threadIdx.x; column < {}; column += blockDim.x) {{", columns);
      line("const Index element = block * {} + column;\nif (element >= kept * {}) break;", columns, sums_of_item());
      line("float total = 0;\nfor (int row = 0; row < {}; ++row) total += shared[row][column];", rows);
      s_.slices > 1 ? line("{} = total;", partial(sum)) : store_total(o);
      line("}}");
    }
  }

  void write_add_slices() {
    constexpr int kRows = LoopSchedule::kThreads / kAddedAtOnce;
    open_kernel("add_slices");
    line("const int column = threadIdx.x % {0}, row = threadIdx.x / {0};", kAddedAtOnce);
    line("const Index element = blockIdx.x * {} + column;", kAddedAtOnce);
    line("__shared__ float shared[{}][{}];", kRows, kAddedAtOnce);
    for (size_t sum = 0; sum < sums_.size(); ++sum) {
      line("if (blockIdx.y == {}) {{\nconst bool real = element < kept * {};\nfloat total = 0;", sum, sums_of_item());
      line("#pragma unroll 8\nfor (Index slice = row; real && slice < slices; slice += {}) total += {};", kRows,
           partial(sum));
      line("shared[row][column] = total;\n__syncthreads();\nif (row > 0 || !real) return;");
      line("for (int other = 1; other < {}; ++other) total += shared[other][column];", kRows);
      store_total(sums_[sum]);
      line("}}");
    }
    line("}}");
  }

  const Loop& loop_;
  const LoopSchedule& s_;
  std::vector<int> sums_;
};

}  // namespace

LoopKernel::LoopKernel(const Loop& loop) : schedule(schedule_of(loop)), threads(LoopSchedule::kThreads) {
  KernelWriter writer(loop, schedule);
  if (schedule.across >= 0) {
    writer.write_tiles();
    blocks = 1;
    for (int axis = 0; axis < loop.rank(); ++axis) {
      const bool tiled = axis == schedule.across || axis == loop.rank() - 1;
      blocks *= ceil_div(loop.extents[axis], tiled ? LoopSchedule::kTile : 1);
    }
  } else {
    writer.write_sweep();
    blocks = schedule.kept_blocks();
    threads = schedule.kept_threads * schedule.swept_threads;
    if (schedule.workspace > 0) adding_blocks = ceil_div(loop.sum()->type.elements(), kAddedAtOnce);
  }
  source = std::move(writer.text);
}

}  // namespace snug::cuda

namespace snug {

const cuda::LoopKernel& Fused::kernel() const {
  std::call_once(generated_, [&] { kernel_ = std::make_shared<cuda::LoopKernel>(*loop_); });
  return *kernel_;
}

std::vector<std::string> Fused::cuda_sources(const Call& /*call*/, cuda::Context& /*context*/) const {
  return {kernel().source};
}

void Fused::run_cuda(const Call& call, cuda::Context& context) const {
  const cuda::LoopKernel& generated = kernel();
  const LoopSchedule& schedule = generated.schedule;
  auto& jit = context.library<cuda::Jit>();
  const int64_t slices =
      schedule.slices_for(jit.resident_blocks(generated.source, "loop", generated.threads) * context.multiprocessors());
  std::vector<uint64_t> words;
  for (const auto* tensors : {&call.inputs, &call.outputs}) {
    for (const Tensor& tensor : *tensors) words.push_back(reinterpret_cast<uintptr_t>(tensor.data));
  }
  words.push_back(reinterpret_cast<uintptr_t>(call.workspace.data()));
  for (const int64_t count : {schedule.kept_items, schedule.swept_items, slices}) words.push_back(count);
  std::vector<void*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](uint64_t& word) { return &word; });

  jit.launch(generated.source, "loop", generated.blocks * slices, generated.threads, arguments);
  if (generated.adding_blocks == 0) return;
  const auto sums = std::ranges::count_if(loop_->writes, [&](const Write& write) { return loop_->sums(write); });
  jit.launch(generated.source, "add_slices", dim3(generated.adding_blocks, sums), LoopSchedule::kThreads, arguments);
}

}  // namespace snug
