#include "snug/runtime/cuda/context_pool.h"

#include <atomic>
#include <cstdlib>
#include <tuple>

#include "snug/runtime/cuda/on_card.h"

namespace snug::cuda {
namespace {

std::atomic<bool> exiting = false;

}  // namespace

ContextPool::~ContextPool() {
  // A static Device outlives the libraries that were opened after it, and must not call them then.
  if (!idle_.empty() && !exiting) {
    if (const OnCard selected(device_, std::nothrow); selected) idle_.clear();
  }
  for (std::unique_ptr<Context>& context : idle_) std::ignore = context.release();
}

std::unique_ptr<Context> ContextPool::take() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::unique_ptr<Context> context = std::move(idle_.back());
  idle_.pop_back();
  return context;
}

void ContextPool::keep(std::unique_ptr<Context> context) {
  // Exit handlers run in reverse, so this one precedes those of the libraries that the context has opened.
  [[maybe_unused]] static const int registered = std::atexit([] { exiting = true; });
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(context));
}

}  // namespace snug::cuda
