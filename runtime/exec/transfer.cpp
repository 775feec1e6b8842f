#include "snug/runtime/exec/transfer.h"

#include "snug/runtime/fail.h"

namespace snug {

std::vector<TransfersAround> transfers_by_launch(const Program& program) {
  std::vector<TransfersAround> around(program.launches.size());
  for (const Copy::End end : {Copy::End::start, Copy::End::done}) {
    for (const Transfer& transfer : program.transfers) {
      const int next = end == Copy::End::start ? transfer.first : transfer.last + 1;
      const int launch = transfer.to_host() ? next - 1 : next;
      if (launch < 0 || launch >= std::ssize(around) || transfer.last + 1 < transfer.first)
        fail("invalid plan: a transfer does not start and end inside its program");
      (transfer.to_host() ? around[launch].after : around[launch].before).emplace_back(&transfer, end);
    }
  }
  return around;
}

std::string label_of(const Transfer& transfer) {
  const Graph& graph = Graph::of(transfer.value);
  const int state = graph.info(transfer.value).state;
  return state >= 0 ? graph.states()[state].name : graph.producer(transfer.value)->label();
}

}  // namespace snug
