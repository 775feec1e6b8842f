#include "snug/planner/cost_model.h"

#include <algorithm>
#include <set>

#include "snug/runtime/ir/loop.h"

namespace snug {
namespace {

double arithmetic_seconds(const Node& node, const DeviceProfile& device) {
  const bool half = std::ranges::any_of(node.inputs, is_half, &Value::dtype);
  return node.op->flops() / (half ? device.fp16_flops_per_second : device.fp32_flops_per_second);
}

// An op whose graph declares a state as divided works on one shard of it.
Bytes touched_bytes(Value value) {
  const Graph& graph = Graph::of(value);
  const int state = graph.info(value).state;
  return type_of(value).bytes() / (state < 0 ? 1 : std::max(1, graph.states()[state].shards.held));
}

// By the shares of the peak rate that tuned kernels reach. One that slides over images takes long to fill a GPU and to
// drain, and a product of plain matrices does not.
double tuned_arithmetic_seconds(const Node& node, const DeviceProfile& device) {
  constexpr double kIfShort = 0.65;
  const double ideal = arithmetic_seconds(node, device);
  if (!device.gpu) return ideal / kIfShort;
  const bool images = std::ranges::any_of(node.inputs, [](Value input) { return type_of(input).channels_last(); });
  return std::min(ideal / kIfShort, images ? ideal / 0.88 + 30e-6 : ideal / 0.95 + 2e-6);
}

double traffic_seconds(const Node& node, const DeviceProfile& device) {
  return static_cast<double>(traffic_bytes(node)) / device.bytes_per_second;
}

}  // namespace

Bytes traffic_bytes(const Node& node) {
  const Traits traits = node.op->traits();
  if (const auto loop = traits.own_kernel ? nullptr : node.op->loop(types_of(node.inputs)))
    return loop->bytes_read() + loop->bytes_written();
  Bytes bytes = 0;
  std::set<int> seen;
  for (const Value input : node.inputs) bytes += seen.insert(Graph::id(input)).second ? touched_bytes(input) : 0;
  for (const Value output : node.outputs) bytes += touched_bytes(output);
  if (traits.picks) bytes -= type_of(node.inputs[0]).bytes() - type_of(node.outputs[0]).bytes();
  return bytes;
}

double estimate_seconds(const Node& node, const DeviceProfile& device) {
  const Efficiency efficiency = node.op->efficiency(types_of(node.inputs), device);
  return device.seconds_per_launch + std::max(tuned_arithmetic_seconds(node, device) / efficiency.of_arithmetic,
                                              traffic_seconds(node, device) / efficiency.of_bandwidth);
}

double ceiling_seconds(const Node& node, const DeviceProfile& device) {
  return std::max(arithmetic_seconds(node, device), traffic_seconds(node, device));
}

double collective_seconds(const Collective& collective, int ranks, double link_rate) {
  constexpr double kSecondsPerHop = 5e-6;
  double bytes = 0;
  for (const Region& part : collective.parts) bytes += static_cast<double>(part.bytes);
  const int laps = collective.kind == Collective::Kind::all_reduce ? 2 : 1;
  return laps * (ranks - 1) * (kSecondsPerHop + bytes / ranks / link_rate);
}

search::Link link_of(const DeviceProfile& device, Bytes host_limit) {
  return {.cost_per_byte = 1 / device.link_bytes_per_second,
          .duplex_share = 0.6,
          .drag_per_byte = 1 / device.bytes_per_second,
          .drag_per_copy = 2 * device.seconds_per_launch,
          .host_bytes = host_limit,
          // Pinning is slow, and takes the memory from all else on the machine.
          .share_per_host_byte = 0.0015 / static_cast<double>(1_GiB),
          .unpriced_host_bytes = 4_GiB};
}

double price_of(double time, Bytes pinned, const DeviceProfile& device) {
  return link_of(device, 0).price(time, pinned);
}

double host_state_seconds(Bytes bytes, const DeviceProfile& device) {
  constexpr double kOfLink = 0.75;  // a kernel's requests are smaller than a copy's
  return static_cast<double>(bytes) / (kOfLink * device.link_bytes_per_second);
}

}  // namespace snug
