#include "snug/runtime/cuda/recording.h"

#include <algorithm>

#include "snug/runtime/hazards.h"

namespace snug::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;

// The nodes that the next captured work would wait for.
Nodes capture_tail(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count), "record the step");
#else
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count), "record the step");
#endif
  return {nodes, nodes + count};
}

void set_capture_tail(cudaStream_t stream, Nodes nodes) {
  constexpr unsigned kReplace = cudaStreamSetCaptureDependencies;
#if CUDART_VERSION >= 13000
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(), kReplace), "record the step");
#else
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(), kReplace), "record the step");
#endif
}

// Each call waits only for those whose memory it shares, so small kernels run beside large ones.
void capture(cudaStream_t stream, std::span<const Call> calls, const std::function<void(const Call&)>& run) {
  const int window = getenv("SNUG_WINDOW") ? atoi(getenv("SNUG_WINDOW")) : 1;  // TEMP
  const std::vector<std::vector<int>> waits = find_hazards(calls, window);
  std::vector<Nodes> tails;
  for (size_t i = 0; i < calls.size(); ++i) {
    Nodes before;
    for (const int earlier : waits[i]) before.insert(before.end(), tails[earlier].begin(), tails[earlier].end());
    std::sort(before.begin(), before.end());
    before.erase(std::unique(before.begin(), before.end()), before.end());
    if (window > 1) set_capture_tail(stream, std::move(before));
    run(calls[i]);
    tails.push_back(capture_tail(stream));
  }
}

}  // namespace

std::function<void()> record_graph(cudaStream_t stream, std::span<const Call> calls,
                                   const std::function<void(const Call&)>& run) {
  if (calls.empty()) return [] {};
  cudaGraph_t captured = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "record the step");
  try {
    capture(stream, calls, run);
  } catch (...) {
    if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
    throw;
  }
  check(cudaStreamEndCapture(stream, &captured), "record the step");
  const Owned<cudaGraph_t> graph(captured, cudaGraphDestroy);

  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, graph.get()), "build the step's graph");
  const std::shared_ptr<CUgraphExec_st> executable(instance, cudaGraphExecDestroy);
  // Now, so that the first step takes no memory.
  check(cudaGraphUpload(instance, stream), "upload the step's graph");
  return [executable, stream] { check(cudaGraphLaunch(executable.get(), stream), "launch the step"); };
}

}  // namespace snug::cuda
