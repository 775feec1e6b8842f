#include "snug/runtime/cuda/handles.h"

#include "snug/runtime/fail.h"

namespace snug::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed
  fail("CUDA failed to {}: {}", what, cudaGetErrorString(status));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return {stream, cudaStreamDestroy};
}

Event make_event(bool timing) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, timing ? cudaEventDefault : cudaEventDisableTiming), "make an event");
  return {event, cudaEventDestroy};
}

double seconds_between(const Event& start, const Event& end) {
  float ms = 0;
  check(cudaEventSynchronize(end.get()), "finish its work");
  check(cudaEventElapsedTime(&ms, start.get(), end.get()), "read a timer");
  return ms / 1e3;
}

Allocation allocate_device(Bytes bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), ("allocate " + format_bytes(bytes)).c_str());
  return {static_cast<std::byte*>(memory), [](std::byte* pointer) { cudaFree(pointer); }};
}

Allocation allocate_pinned(Bytes bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), ("pin " + format_bytes(bytes) + " of host memory").c_str());
  return {static_cast<std::byte*>(memory), [](std::byte* pointer) { cudaFreeHost(pointer); }};
}

}  // namespace snug::cuda
