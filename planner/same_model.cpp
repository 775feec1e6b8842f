#include "snug/planner/same_model.h"

#include <algorithm>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

// A state or an op, without its number of samples.
struct Part {
  std::string label;
  std::string form;
  size_t numbers = 0;  // a hash
};
using Outline = std::vector<Part>;

template <typename Number>
size_t hash_of(const std::vector<Number>& numbers) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)});
}

std::string form_of(std::string_view name, Shape shape, bool per_sample) {
  if (per_sample && !shape.empty()) shape.erase(shape.begin());
  return fmt::format("{} {}", name, to_string(shape));
}

Outline outline(const Trace& trace) {
  Outline parts;
  for (const State& state : trace.graph->states()) {
    if (state.name == kPieceInfo) continue;
    // A constant is named by its contents.
    const std::string name = state.role == Role::constant ? "a constant" : fmt::format("'{}'", state.name);
    parts.push_back({name, form_of(name, state.type.shape, state.role == Role::input),
                     hash_of(state.init.given ? *state.init.given : std::vector{state.init.amount})});
  }
  for (const Node& node : trace.graph->nodes()) {
    // Which of these a broadcast or a reshape needs does depend on the extents.
    if (const Traits traits = node.op->traits(); traits.view || traits.moves) continue;
    const Value output = node.outputs[0];
    parts.push_back({node.label(),
                     form_of(node.op->name(), output.shape(), samples_of(output) == Samples::leading_axis),
                     hash_of(node.op->numbers())});
  }
  for (const NamedValue& output : trace.result.outputs) {
    const std::string name = fmt::format("the output '{}'", output.name);
    parts.push_back({name, form_of(name, output.value.shape(), samples_of(output.value) != Samples::none)});
  }
  return parts;
}

// Empty if they agree in that member.
template <typename Member>
std::string first_difference(const Outline& one, const Outline& other, Member member) {
  const auto [left, right] = std::ranges::mismatch(one, other, {}, member, member);
  return left != one.end() ? left->label : right != other.end() ? right->label : "";
}

void check_repeatable(const Outline& first, const Outline& second) {
  for (const std::string& place :
       {first_difference(first, second, &Part::label), first_difference(first, second, &Part::form),
        first_difference(first, second, &Part::numbers)}) {
    if (place.empty()) continue;
    reject(
        "the model must be the same each time that it is called, but two calls differ at {}; a counter or a random "
        "generator must start anew in each",
        place);
  }
}

// Returns where the forms differ.
std::string compare_sizes(const Outline& whole, const Outline& smaller) {
  if (std::string place = first_difference(whole, smaller, &Part::form); !place.empty()) return place;
  if (const std::string place = first_difference(whole, smaller, &Part::numbers); !place.empty()) {
    reject(
        "{}: its numbers follow shape()[0], which is the size of a micro-batch with its padding and not the batch's; "
        "to divide by the number of samples, take a mean over axis 0",
        place);
  }
  return "";
}

}  // namespace

Trace trace_plainly(const Model& variant, const Request& request, int64_t samples, bool training) {
  Trace trace{
      std::make_unique<Graph>(TraceSettings{samples, request.precision(), training, request.options.freeze_norm})};
  trace.result = variant(trace.graph->root());
  return trace;
}

std::optional<Trace> try_to_trace(const Model& variant, const Request& request, int64_t samples, bool training) {
  try {
    return trace_plainly(variant, request, samples, training);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

std::string compare_traces(const Request& request, std::span<const int64_t> micro_batches) {
  const int64_t batch = request.rank_batch();
  std::string difference;
  for (const Model& variant : request.model.variants()) {
    for (const bool training : {true, false}) {
      if (training && !request.optimizer) continue;
      const auto outline_at = [&](int64_t size) { return outline(trace_plainly(variant, request, size, training)); };
      const Outline whole = outline_at(batch);
      check_repeatable(whole, outline_at(batch));
      // Even with no split, a short batch and a rank's share are not what shape()[0] says.
      if (const auto other = try_to_trace(variant, request, batch > 1 ? 1 : 2, training))
        compare_sizes(whole, outline(*other));
      for (const int64_t size : micro_batches) {
        if (size != batch && difference.empty()) difference = compare_sizes(whole, outline_at(size));
      }
    }
  }
  return difference.empty() ? "" : difference + ", which follows the batch's size";
}

}  // namespace snug
