#include "snug/planner/verify/verify.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>

#include "snug/runtime/exec/transfer.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

bool overlap(const Region& a, const Region& b) {
  return a.bytes > 0 && b.bytes > 0 && a.offset < b.end() && b.offset < a.end();
}

std::string label_of(const Node& node) { return node.label(); }

// Which value each range of the arena holds.
class Contents {
 public:
  void erase(const Region& region) {
    auto entry = held_.upper_bound(region.offset);
    if (entry != held_.begin()) --entry;
    while (entry != held_.end() && entry->first < region.end()) {
      entry = overlap({entry->first, entry->second.bytes}, region) ? held_.erase(entry) : std::next(entry);
    }
  }
  void write(const Region& region, int value) {
    erase(region);
    held_[region.offset] = {region.bytes, value};
  }
  bool holds(Bytes offset, int value) const {
    const auto entry = held_.find(offset);
    return entry != held_.end() && entry->second.value == value;
  }

 private:
  struct Held {
    Bytes bytes;
    int value;
  };
  std::map<Bytes, Held> held_;
};

using SlotName = std::pair<Role, std::string_view>;

struct HashOfName {
  size_t operator()(const SlotName& name) const {
    return std::hash<std::string_view>()(name.second) + static_cast<size_t>(name.first);
  }
};

using SlotOffsets = std::unordered_map<SlotName, const Slot*, HashOfName>;

// Of the slots at their largest: another variant's upload may arrive while a program runs.
struct SlotsEnd {
  Bytes arena = 0;
  Bytes host = kHostBase;

  void include(const StepPlan& plan) {
    for (const Slot& slot : plan.slots) {
      Bytes& end = slot.offset < kHostBase ? arena : host;
      end = std::max(end, slot.region().end());
    }
  }
};

class ProgramCheck {
 public:
  ProgramCheck(const StepPlan& plan, const Program& program, const DeviceProfile& device, const SlotOffsets& slots,
               SlotsEnd slots_end)
      : plan_(plan), program_(program), graph_(*program.graph), device_(device), slots_(slots), slots_end_(slots_end) {}

  void run() {
    for (const Node& node : graph_.nodes()) {
      for (const Value input : node.inputs) {
        if (graph_.info(input).producer < 0) contents_.write(slot_of(input), Graph::id(input));
      }
    }
    std::vector<int> runs(graph_.nodes().size());
    const std::vector<TransfersAround> around = transfers_by_launch(program_);
    for (size_t i = 0; i < program_.launches.size(); ++i) {
      const Launch& launch = program_.launches[i];
      const Node& node = graph_.nodes().at(launch.node);
      play(around[i].before);
      check_launch(node, launch);
      ++runs[launch.node];
      play(around[i].after);
      for (const Region& dead : launch.retired) {
        check_grounded(node, dead);
        contents_.erase(dead);
      }
    }
    std::map<int, Value> last_written;  // by state
    for (size_t i = 0; i < runs.size(); ++i) {
      const Node& node = graph_.nodes()[i];
      if (!node.op->traits().writes_state) continue;
      if (runs[i] != 1) invalid(node, fmt::format("writes state {} times", runs[i]));
      for (const Value output : node.outputs) last_written[graph_.info(output).state] = output;
    }
    for (const auto& [state, value] : last_written) {
      if (!contents_.holds(slot_of(value).offset, Graph::id(value)))
        invalid(*graph_.producer(value), "writes a state that never reaches its slot");
    }
  }

 private:
  template <typename Culprit>
  [[noreturn]] static void invalid(const Culprit& culprit, const std::string& what) {
    fail("invalid plan: {} {}", label_of(culprit), what);
  }

  Region slot_of(Value value) const {
    const State& state = graph_.states().at(graph_.info(value).state);
    const auto slot = slots_.find({state.role, state.name});
    if (slot == slots_.end() || slot->second->held_type() != type_of(value))
      fail("invalid plan: {} has no slot", state.name);
    return slot->second->region();
  }

  static Region region_of(const Transfer& transfer, Bytes offset) { return {offset, type_of(transfer.value).bytes()}; }

  void play(const TransfersAround::Ends& ends) {
    for (const auto& [transfer, end] : ends) {
      if (end == Copy::End::start) {
        start(*transfer);
        continue;
      }
      contents_.write(region_of(*transfer, transfer->to), Graph::id(transfer->value));
      std::erase(flying_, transfer);
    }
  }

  void start(const Transfer& transfer) {
    const Region target = region_of(transfer, transfer.to);
    if (!contents_.holds(transfer.from, Graph::id(transfer.value))) invalid(transfer, "is copied from where it is not");
    if (transfer.to_host() == (transfer.from >= kHostBase)) invalid(transfer, "is copied within one side");
    if (transfer.to_host() && graph_.info(transfer.value).state >= 0) {
      if (transfer.to != slot_of(transfer.value).offset) invalid(transfer, "is stored outside its slot");
      check_grounded(transfer, target);
    } else {
      check_place(transfer, target, transfer.to_host());
    }
    contents_.erase(target);
    flying_.push_back(&transfer);
  }

  template <typename Culprit>
  void check_grounded(const Culprit& culprit, const Region& region) const {
    for (const Transfer* transfer : flying_) {
      if (overlap(region, region_of(*transfer, transfer->from)) ||
          overlap(region, region_of(*transfer, transfer->to))) {
        invalid(culprit, "touches memory that a transfer is still using");
      }
    }
  }

  template <typename Culprit>
  void check_place(const Culprit& culprit, const Region& region, bool on_host) const {
    const Bytes end = on_host ? kHostBase + plan_.host_bytes : plan_.arena_bytes;
    if (region.offset < (on_host ? slots_end_.host : slots_end_.arena) || region.end() > end)
      invalid(culprit, "writes outside its part of the arena");
    if (region.offset % kAlignment != 0) invalid(culprit, "has a misaligned buffer");
    check_grounded(culprit, region);
  }

  struct Operands {
    std::vector<Region> inputs;
    std::vector<Region> outputs;
  };

  std::vector<Region> regions_of(const std::vector<Value>& values, const std::vector<Bytes>& offsets) const {
    std::vector<Region> regions(values.size());
    for (size_t i = 0; i < values.size(); ++i) regions[i] = {offsets[i], graph_.info(values[i]).type.bytes()};
    return regions;
  }

  void check_launch(const Node& node, const Launch& launch) {
    if (launch.inputs.size() != node.inputs.size() || launch.outputs.size() != node.outputs.size()) {
      invalid(node, "has the wrong number of operands");
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!contents_.holds(launch.inputs[i], Graph::id(graph_.storage(node.inputs[i])))) {
        invalid(node, fmt::format("reads something else than its input {}", i));
      }
    }
    if (launch.workspace.bytes < node.op->workspace(types_of(node.inputs), device_)) invalid(node, "lacks workspace");
    const Operands operands{regions_of(node.inputs, launch.inputs), regions_of(node.outputs, launch.outputs)};
    if (launch.workspace.bytes > 0) check_scratch_write(node, operands, launch.workspace, -1);
    contents_.erase(launch.workspace);

    const bool writes_state = node.op->traits().writes_state;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const Region region = operands.outputs[i];
      if (!writes_state) check_scratch_write(node, operands, region, i);
      if (writes_state && region.offset != launch.inputs[i]) invalid(node, "writes a state elsewhere");
      if (writes_state) check_grounded(node, region);
      contents_.write(region, Graph::id(node.outputs[i]));
    }
  }

  // `output` is -1 for the workspace.
  void check_scratch_write(const Node& node, const Operands& operands, const Region& region, int output) const {
    check_place(node, region, false);
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (i != output && overlap(region, operands.outputs[i])) {
        invalid(node, "writes two things to one place");
      }
    }
    const std::vector<Overwrite> allowed = node.op->traits().overwrites;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Region input = operands.inputs[i];
      if (!overlap(region, input)) continue;
      const bool declared = std::any_of(allowed.begin(), allowed.end(), [&](const Overwrite& pair) {
        return pair.output == output && pair.input == i;
      });
      if (!declared || input.offset != region.offset || input.bytes != region.bytes) {
        invalid(node, fmt::format("overwrites its input {}", i));
      }
    }
  }

  const StepPlan& plan_;
  const Program& program_;
  const Graph& graph_;
  const DeviceProfile& device_;
  const SlotOffsets& slots_;
  SlotsEnd slots_end_;
  Contents contents_;
  std::vector<const Transfer*> flying_;
};

void check_variant(const StepPlan& plan, const DeviceProfile& device, SlotsEnd slots_end) {
  SlotOffsets slots;
  SlotsEnd ends;
  for (const Slot& slot : plan.slots) {
    Bytes& end = slot.offset < kHostBase ? ends.arena : ends.host;
    const Bytes limit = slot.offset < kHostBase ? plan.arena_bytes : kHostBase + plan.host_bytes;
    if (slot.offset < end || slot.offset % kAlignment != 0 || slot.region().end() > limit) {
      fail("invalid plan: the slot of {} is misplaced", slot.name);
    }
    end = slot.region().end();
    slots[{slot.role, slot.name}] = &slot;
  }
  for (const Program& program : plan.programs) ProgramCheck(plan, program, device, slots, slots_end).run();
  verify_collectives(plan);
}

}  // namespace

void verify(const StepPlan& plan, const DeviceProfile& device, Bytes arena_limit, std::span<const StepPlan> others) {
  if (plan.arena_bytes > arena_limit) fail("invalid plan: the arena of {} bytes is over its limit", plan.arena_bytes);
  const auto same_place = [](const Slot& a, const Slot& b) {
    return a.role == b.role && a.name == b.name && a.offset == b.offset;
  };
  SlotsEnd slots_end;
  slots_end.include(plan);
  for (const StepPlan& other : others) {
    if (other.arena_bytes != plan.arena_bytes || other.host_bytes != plan.host_bytes ||
        !std::ranges::equal(other.slots, plan.slots, same_place)) {
      fail("invalid plan: its variants do not share their memory");
    }
    slots_end.include(other);
  }
  check_variant(plan, device, slots_end);
  for (const StepPlan& other : others) check_variant(other, device, slots_end);
}

}  // namespace snug
