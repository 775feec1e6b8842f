#include "snug/ops/cuda/kernel.cuh"
#include "snug/ops/move/concat.h"

namespace snug {
namespace {

using namespace cuda;

constexpr int kWordsPerThread = 4;

template <typename Word>
__global__ void __launch_bounds__(kThreads) copy_kernel(RowCopy copy) {
  const int64_t row_words = copy.bytes / sizeof(Word);
  const int64_t first = static_cast<int64_t>(blockIdx.x) * kWordsPerThread * kThreads + threadIdx.x;
  Word words[kWordsPerThread] = {};
  Word* targets[kWordsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const int64_t index = first + i * kThreads;
    const int64_t row = quotient(index, row_words);
    const int64_t column = index - row * row_words;
    if (row >= copy.rows) continue;
    targets[i] = reinterpret_cast<Word*>(copy.target + row * copy.target_stride) + column;
    if (copy.source) words[i] = reinterpret_cast<const Word*>(copy.source + row * copy.source_stride)[column];
  }
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    if (targets[i]) *targets[i] = words[i];
  }
}

// In the widest words that every row's ends allow.
void run(Context& context, const RowCopy& copy) {
  const uintptr_t ends = reinterpret_cast<uintptr_t>(copy.target) | reinterpret_cast<uintptr_t>(copy.source) |
                         copy.bytes | copy.target_stride | copy.source_stride;
  const auto run_as = [&]<typename Word>(Tag<Word>) {
    if (ends % sizeof(Word) != 0) return false;
    launch(context, copy_kernel<Word>, ceil_div(copy.rows * copy.bytes / sizeof(Word), kWordsPerThread * kThreads),
           copy);
    return true;
  };
  run_as(Tag<uint4>()) || run_as(Tag<uint32_t>()) || run_as(Tag<uint16_t>()) || run_as(Tag<uint8_t>());
}

}  // namespace

void Concat::run_cuda(const Call& call, Context& context) const {
  for (const RowCopy& part : copies(call)) run(context, part);
}

void Section::run_cuda(const Call& call, Context& context) const { run(context, copy(call)); }

}  // namespace snug
