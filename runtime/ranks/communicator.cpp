#include "snug/runtime/ranks/communicator.h"

namespace snug {
namespace {
constexpr std::array kNames{"all_reduce", "reduce_scatter", "all_gather", "broadcast"};
}

std::deque<CollectiveEnd> CollectiveEnd::all(Communicator& communicator) {
  std::deque<CollectiveEnd> ends;
  for (size_t kind = 0; kind < kNames.size(); ++kind)
    ends.emplace_back(communicator, static_cast<Collective::Kind>(kind));
  ends.emplace_back(communicator, std::nullopt);
  return ends;
}

std::string_view CollectiveEnd::name() const {
  return started_ ? kNames.at(static_cast<size_t>(*started_)) : "wait_for_ranks";
}

void CollectiveEnd::run_cpu(const Call& call) const {
  started_ ? communicator_.start(*started_, call.outputs) : communicator_.finish();
}

}  // namespace snug
