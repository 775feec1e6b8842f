#include "snug/runtime/exec/transfer.h"

#include "snug/runtime/cuda/context.h"

namespace snug {
namespace {

using namespace cuda;

// A stream for each direction, as the link carries both at once.
struct Link {
  explicit Link(Context& /*context*/) {}

  Stream out = make_stream();
  Stream in = make_stream();
  Event ready = make_event();
  std::map<const std::byte*, Event> arrivals;  // by target
};

}  // namespace

void Copy::run_cuda(const Call& call, Context& context) const {
  constexpr const char* kWhat = "copy beside the step";
  Link& link = context.library<Link>();
  const Tensor& target = call.outputs[0];
  if (end_ == End::done)
    return check(cudaStreamWaitEvent(context.stream(), link.arrivals.at(target.data).get()), kWhat);

  cudaStream_t side = (to_host_ ? link.out : link.in).get();
  Event& arrival = link.arrivals.try_emplace(target.data, nullptr, nullptr).first->second;
  if (!arrival) arrival = make_event();
  check(cudaEventRecord(link.ready.get(), context.stream()), kWhat);
  check(cudaStreamWaitEvent(side, link.ready.get()), kWhat);
  check(cudaMemcpyAsync(target.data, call.inputs[0].data, target.bytes(), cudaMemcpyDefault, side), kWhat);
  check(cudaEventRecord(arrival.get(), side), kWhat);
}

}  // namespace snug
