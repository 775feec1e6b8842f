#pragma once

#include <vector>

#include "snug/ops/cuda/kernel.cuh"

// One launch over many tensors, whose addresses travel as the kernel's argument.
namespace snug::cuda {

/// `Operands` has a member `elements`.
template <typename Operands>
struct TensorTable {
  // Within the 4 KiB that any driver allows for arguments.
  static constexpr int kCapacity = 3840 / (sizeof(Operands) + sizeof(int));
  Operands operands[kCapacity];
  int first_block[kCapacity + 1];
  int count;
};

template <typename Operands, typename Work>
__global__ void __launch_bounds__(kThreads)
    many_tensors_kernel(const __grid_constant__ TensorTable<Operands> table, const __grid_constant__ Work work) {
  int low = 0;
  for (int high = table.count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (table.first_block[middle] <= static_cast<int>(blockIdx.x)) {
      low = middle;
    } else {
      high = middle;
    }
  }
  const Operands& operands = table.operands[low];
  const int64_t first =
      (static_cast<int64_t>(blockIdx.x - table.first_block[low]) * kThreads + threadIdx.x) * Work::kWidth;
  if (first < operands.elements)
    work(operands, first, static_cast<int>(std::min<int64_t>(operands.elements - first, +Work::kWidth)));
}

/// Runs `work(operands, first, count)` on a thread for each run of Work::kWidth elements of each entry.
template <typename Operands, typename Work>
void for_each_run(Context& context, const std::vector<Operands>& entries, const Work& work) {
  using Table = TensorTable<Operands>;
  static_assert(sizeof(Table) + sizeof(Work) <= 4096);
  for (size_t next = 0; next < entries.size();) {
    Table table{};
    for (; table.count < Table::kCapacity && next < entries.size(); ++table.count, ++next) {
      table.operands[table.count] = entries[next];
      const auto blocks = static_cast<int>(ceil_div(entries[next].elements, kThreads * Work::kWidth));
      table.first_block[table.count + 1] = table.first_block[table.count] + blocks;
    }
    launch(context, many_tensors_kernel<Operands, Work>, table.first_block[table.count], table, work);
  }
}

}  // namespace snug::cuda
