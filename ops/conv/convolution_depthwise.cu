#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/conv/patches.cuh"
#include "snug/ops/cuda/row_sweep.cuh"

// A depthwise convolution's time is all memory traffic. A thread keeps a few channels, and so their filters or the
// filters' gradients, in registers. It takes one patch of pixels at a time and starts all of that patch's loads at
// once. The caches serve what neighbouring patches share.
namespace snug::cuda {
namespace {

using Pass = Convolution::Pass;

// Adds up the sums of the block's threads, and writes partial[slice][channel][Count]. Every thread must call it.
template <int Count, int Channels>
__device__ void write_sums(const float (&sums)[Count][Channels], float* partial, int channels) {
  __shared__ float shared[Count][kThreads + 1];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int c = 0; c < Channels; ++c) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Count; ++i) shared[i][thread] = sums[i][c];
    __syncthreads();
    const int channel = (blockIdx.x * blockDim.x + threadIdx.x) * Channels + c;
#pragma unroll 1
    for (unsigned i = threadIdx.y; i < Count && channel < channels; i += blockDim.y) {
      float total = 0;
#pragma unroll 4
      for (unsigned row = 0; row < blockDim.y; ++row) total += shared[i][row * blockDim.x + threadIdx.x];
      partial[(blockIdx.y * channels + channel) * Count + i] = total;
    }
  }
}

// The forward pass, or transposed the input's gradient. The mask and `partial` are a gate's, or null.
template <typename Patch, typename T>
__global__ void __launch_bounds__(kThreads, 2) filter_kernel(T* out, const T* in, const T* filters, const uint8_t* mask,
                                                             float* partial, const __grid_constant__ PatchGrid grid) {
  constexpr int kChannels = Patch::kChannels;
  const int channel = Patch::channel();
  float weights[Patch::kTaps][kChannels];
  float channel_sums[1][kChannels] = {};
  for_constants<Patch::kTaps, kChannels>(
      [&](int tap, int c) { weights[tap][c] = filters[min(channel + c, grid.channels - 1) * Patch::kTaps + tap]; });
  Patch::for_each(grid, [&](const Patch& patch) {
    const auto sources = patch.load_sources(in);
    unsigned open[Patch::kTargets] = {};
    if (Patch::kTransposed && mask) {
      const unsigned row_bytes = (grid.channels + kVector - 1) / kVector;
      patch.for_targets(
          [&](int i, unsigned pixel) { open[i] = __ldg(mask + (pixel * row_bytes + channel / kVector)); });
    }
    float sums[Patch::kTargets][kChannels] = {};
    Patch::for_taps(
        [&](int target, int source, int tap, int c) { sums[target][c] += sources[source][c] * weights[tap][c]; });
    patch.for_targets([&](int i, unsigned pixel) {
      typename Patch::Pack result;
      const unsigned passing = Patch::kTransposed && mask ? open[i] >> channel % kVector : ~0U;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        result.at[c] = passing >> c & 1 ? sums[i][c] : 0;
        channel_sums[0][c] += result[c];
      }
      result.store(out + (pixel * grid.channels + channel));
    });
  });
  if (Patch::kTransposed && mask) write_sums(channel_sums, partial, grid.channels);
}

template <typename Patch, typename T>
__global__ void __launch_bounds__(kThreads, 2)
    weight_gradient_kernel(float* partial, const T* dy, const T* x, const __grid_constant__ PatchGrid grid) {
  using Pack = typename Patch::Pack;
  float sums[Patch::kTaps][Patch::kChannels] = {};
  Patch::for_each(grid, [&](const Patch& patch) {
    const auto sources = patch.load_sources(x);
    Pack gradients[Patch::kTargets] = {};
    patch.for_targets(
        [&](int i, unsigned pixel) { gradients[i] = Pack::load(dy + (pixel * grid.channels + Patch::channel())); });
    Patch::for_taps(
        [&](int target, int source, int tap, int c) { sums[tap][c] += sources[source][c] * gradients[target][c]; });
  });
  write_sums(sums, partial, grid.channels);
}

template <typename T>
struct KeepPair {
  T* out;

  __device__ void operator()(int pair, float first, float second) const {
    out[2 * pair] = first;
    out[2 * pair + 1] = second;
  }
};

// One pass, by blocks that are at most `most_lanes` threads wide.
struct Launcher {
  Context& context;
  ConvShape shape;
  Pass pass;
  int most_lanes;

  void operator()(const Call& call) const {
    with_float(call.inputs[0].dtype, [&]<typename T>(Tag<T>) {
      with_flag(shape.y.kernel == 5, [&](auto five) {
        with_flag(shape.strided(),
                  [&](auto strided) { run<T, decltype(five)::value ? 5 : 3, decltype(strided)::value ? 2 : 1>(call); });
      });
    });
  }

  template <typename T, int Kernel, int Stride>
  void run(const Call& call) const {
    using Forward = Patch<T, Kernel, Stride, false>;
    using Backward = Patch<T, Kernel, Stride, true>;
    const T* first = call.inputs[0].as<T>();
    const T* second = call.inputs[1].as<T>();
    const Tensor& out = call.outputs.back();
    auto* partial = reinterpret_cast<float*>(call.workspace.data());
    if (pass == Pass::forward) {
      sweep<Forward>(filter_kernel<Forward, T>, INT32_MAX, out.as<T>(), first, second, nullptr, nullptr);
    } else if (pass == Pass::weight_gradient) {
      total<T>(call, sweep<Forward>(weight_gradient_kernel<Forward, T>, room(call), partial, first, second));
    } else {
      const uint8_t* mask = call.inputs.size() > 2 ? call.inputs[2].as<uint8_t>() : nullptr;
      const int slices = sweep<Backward>(filter_kernel<Backward, T>, mask ? room(call) : INT32_MAX, out.as<T>(), first,
                                         second, mask, partial);
      if (mask) total<float>(call, slices);
    }
  }

  // How many slices' partial sums of the first output the workspace holds.
  static int64_t room(const Call& call) { return call.workspace.size() / (call.outputs[0].elements() * sizeof(float)); }

  template <typename T>
  void total(const Call& call, int slices) const {
    launch_totals(context, reinterpret_cast<const float2*>(call.workspace.data()), slices,
                  static_cast<int>(call.outputs[0].elements() / 2), KeepPair<T>{call.outputs[0].as<T>()});
  }

  // Returns the number of slices.
  template <typename Patch, typename Function, typename... Arguments>
  int sweep(Function* kernel, int64_t most_slices, const Arguments&... arguments) const {
    const PatchGrid grid = Patch::grid(shape);
    const auto [bands, lanes] = Bands::of(grid.channels / Patch::kChannels, most_lanes, sizeof(typename Patch::Pack));
    const int64_t most = std::min(most_slices, ceil_div(grid.patches, kThreads / lanes));
    const auto slices = static_cast<int>(std::clamp<int64_t>(resident_blocks(context, kernel) / bands, 1, most));
    launch(context, kernel, {dim3(bands, slices), dim3(lanes, kThreads / lanes)}, arguments..., grid);
    return slices;
  }
};

class DepthwiseSource final : public KernelSource {
 public:
  explicit DepthwiseSource(const Launcher& launcher) : launcher_(launcher) {}

  std::vector<std::string> candidates() override {
    std::vector<std::string> names;
    for (const int lanes : kWidths) names.push_back(name_of(lanes));
    return names;
  }
  Kernel build(const std::string& name, Bytes /*workspace*/) override {
    for (const int lanes : kWidths) {
      if (name == name_of(lanes)) return Launcher{launcher_.context, launcher_.shape, launcher_.pass, lanes};
    }
    return {};
  }

 private:
  // A narrow block finds more of its pixels in L1, and a wide one reads longer runs.
  static constexpr std::array kWidths{16, 32, 64};
  static std::string name_of(int lanes) { return "depthwise " + std::to_string(lanes); }

  Launcher launcher_;
};

}  // namespace

std::unique_ptr<KernelSource> depthwise_convolutions(Context& context, const ConvShape& shape, Pass pass) {
  return std::make_unique<DepthwiseSource>(Launcher{context, shape, pass, 0});
}

}  // namespace snug::cuda
