#include "snug/planner/same_model.h"

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug {
namespace {

using Part = SameModel::Part;
using Outline = SameModel::Outline;

// One call of a model, before any pass.
struct Trace {
  std::unique_ptr<Graph> graph;
  ModelResult result;
};

Trace trace_plainly(const Model& variant, const Request& request, int64_t samples, bool training) {
  Trace trace{
      std::make_unique<Graph>(TraceSettings{samples, request.precision(), training, request.options.freeze_norm})};
  trace.result = variant(trace.graph->root());
  return trace;
}

// For a size that the user did not ask for, and that the model need not take.
std::optional<Trace> try_to_trace(const Model& variant, const Request& request, int64_t samples, bool training) {
  try {
    return trace_plainly(variant, request, samples, training);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

template <typename Number>
size_t hash_of(std::span<const Number> numbers) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
}

size_t form_of(std::string_view name, std::span<const int64_t> shape, bool per_sample) {
  return 31 * std::hash<std::string_view>()(name) + hash_of(shape.subspan(per_sample && !shape.empty() ? 1 : 0));
}

Outline outline(const Trace& trace) {
  Outline parts;
  for (const State& state : trace.graph->states()) {
    if (state.name == kPieceInfo) continue;
    // A constant is named by its contents.
    const std::string name = state.role == Role::constant ? "a constant" : fmt::format("'{}'", state.name);
    parts.push_back({name, form_of(name, state.type.shape, state.role == Role::input),
                     state.init.given ? hash_of<float>(*state.init.given) : hash_of<float>({&state.init.amount, 1})});
  }
  for (const Node& node : trace.graph->nodes()) {
    // Which of these a broadcast or a reshape needs does depend on the extents.
    if (const Traits traits = node.op->traits(); traits.view || traits.moves) continue;
    const ValueInfo& output = trace.graph->info(node.outputs[0]);
    parts.push_back({node.label(), form_of(node.op->name(), output.type.shape, output.samples == Samples::leading_axis),
                     hash_of<double>(node.op->numbers())});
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

void for_each_mode(const Request& request, const std::function<void(const Model& variant, bool training)>& visit) {
  for (const Model& variant : request.model.variants()) {
    if (request.optimizer) visit(variant, true);
    visit(variant, false);
  }
}

std::string as_coupling(const std::string& place) {
  return place.empty() ? "" : place + ", which follows the batch's size";
}

}  // namespace

SameModel::SameModel(const Request& request) : request_(request) {
  const int64_t batch = request.rank_batch();
  // Even with no split, a short batch and a rank's share are not what shape()[0] says.
  const int64_t other_size = batch > 1 ? 1 : 2;
  bool takes_other_size = true;
  std::string place;
  for_each_mode(request, [&](const Model& variant, bool training) {
    const Outline& whole = wholes_.emplace_back(outline(trace_plainly(variant, request, batch, training)));
    const Trace again = trace_plainly(variant, request, batch, training);
    check_repeatable(whole, outline(again));
    const std::optional<Trace> other = try_to_trace(variant, request, other_size, training);
    takes_other_size &= other.has_value();
    const std::string found = other ? compare_sizes(whole, outline(*other)) : "";
    if (place.empty()) place = found;
    const Trace& smallest = other && other_size < batch ? *other : again;
    if (training || !request.optimizer) input_uses_.emplace_back();
    add_input_uses(*smallest.graph, smallest.result, input_uses_.back());
  });
  differences_[batch] = "";
  if (takes_other_size) differences_[other_size] = as_coupling(place);
}

const std::string& SameModel::difference_at(int64_t micro_batch) {
  if (const auto known = differences_.find(micro_batch); known != differences_.end()) return known->second;
  std::string place;
  auto whole = wholes_.begin();
  for_each_mode(request_, [&](const Model& variant, bool training) {
    if (place.empty())
      place = compare_sizes(*whole++, outline(trace_plainly(variant, request_, micro_batch, training)));
  });
  return differences_[micro_batch] = as_coupling(place);
}

}  // namespace snug
