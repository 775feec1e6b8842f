#include "snug/planner/search/task_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string>

namespace snug::search {
namespace {

constexpr double kUnitsInBaseCost = 0x1p36;
constexpr double kMostFetchCost = 0x1p42;  // so that sums cannot overflow

void require(bool holds, int task, const char* complaint) {
  if (!holds) throw std::invalid_argument("task " + std::to_string(task) + " " + complaint);
}

template <class T>
bool indexes(int index, const std::vector<T>& list) {
  return index >= 0 && index < std::ssize(list);
}

/// Also records the task as the writer of its outputs.
Node make_node(const Task& task, int number, const std::vector<int64_t>& bytes, std::vector<int>& writer) {
  require(std::isfinite(task.cost) && task.cost >= 0, number, "has a cost that is negative or not finite");
  require(task.scratch_bytes >= 0, number, "has negative scratch");
  Node node;
  node.scratch_bytes = task.scratch_bytes;
  node.repeatable = task.repeatable;
  node.reads = task.reads;
  node.writes = task.writes;
  std::sort(node.reads.begin(), node.reads.end());
  node.reads.erase(std::unique(node.reads.begin(), node.reads.end()), node.reads.end());
  for (int tensor : node.reads) {
    require(indexes(tensor, bytes) && writer[tensor] >= 0, number, "reads a tensor that no earlier task writes");
  }
  for (int tensor : node.writes) {
    require(indexes(tensor, bytes) && writer[tensor] < 0, number, "writes a tensor that is unknown or has a writer");
    require(bytes[tensor] >= 0, number, "writes a tensor of negative size");
    writer[tensor] = number;
    node.written_bytes += bytes[tensor];
  }
  for (const Overwrite& pair : task.overwrites) {
    require(indexes(pair.write, task.writes) && indexes(pair.read, task.reads), number, "overwrites outside its lists");
    const Overwrite tensors{task.writes[pair.write], task.reads[pair.read]};
    require(bytes[tensors.write] == bytes[tensors.read], number, "overwrites a tensor of another size");
    node.overwrites.push_back(tensors);
  }
  return node;
}

int64_t own_bytes(const Node& node, const std::vector<int64_t>& bytes) {
  int64_t total = node.scratch_bytes + node.written_bytes;
  for (int tensor : node.reads) total += bytes[tensor];
  choose_overwrites(
      node.overwrites, [](int) { return true; }, [&](const Overwrite& pair) { total -= bytes[pair.read]; });
  return total;
}

}  // namespace

TaskGraph::TaskGraph(const Problem& problem, double fetch_cost_per_byte)
    : bytes(problem.tensor_bytes), writer(bytes.size(), -1) {
  double total_cost = 0;
  nodes.reserve(problem.tasks.size() * (fetch_cost_per_byte > 0 ? 2 : 1));
  for (const Task& task : problem.tasks) {
    nodes.push_back(make_node(task, tasks++, bytes, writer));
    total_cost += task.cost;
  }
  std::vector<bool> is_read(bytes.size());
  for (int task = 0; task < size(); ++task) {
    Node& node = nodes[task];
    const double share = total_cost > 0 ? problem.tasks[task].cost / total_cost : 1.0 / size();
    node.cost = std::max<int64_t>(1, static_cast<int64_t>(share * kUnitsInBaseCost));
    base_cost += node.cost;
    least_peak = std::max(least_peak, own_bytes(node, bytes));
    for (int tensor : node.reads) is_read[tensor] = true;
  }
  for (int task = 0; task < size() && fetch_cost_per_byte > 0 && total_cost > 0; ++task) {
    const double share = fetch_cost_per_byte * static_cast<double>(nodes[task].written_bytes) / total_cost;
    nodes.push_back({.cost = std::llround(std::clamp(share * kUnitsInBaseCost, 1.0, kMostFetchCost)),
                     .written_bytes = nodes[task].written_bytes,
                     .writes = nodes[task].writes});
  }
  for (int tensor = 0; tensor < std::ssize(bytes); ++tensor) {
    if (is_read[tensor] && bytes[tensor] > problem.bytes_per_run) largest_first.push_back(tensor);
  }
  std::stable_sort(largest_first.begin(), largest_first.end(), [&](int a, int b) { return bytes[a] > bytes[b]; });
}

Order TaskGraph::given_order() const {
  Order order(tasks);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace snug::search
