#include "snug/cli/interrupt.h"

#include <atomic>

namespace snug::cli {
namespace {
std::atomic<bool> interrupted = false;
}

Interrupts::Interrupts() {
  interrupted = false;
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  action.sa_flags = SA_RESTART;
  // Launchers send SIGTERM both to a process and to its group, so a second one means nothing.
  sigaction(SIGTERM, &action, &earlier_termination_);
  action.sa_flags |= SA_RESETHAND;
  sigaction(SIGINT, &action, &earlier_interrupt_);
}

Interrupts::~Interrupts() {
  sigaction(SIGTERM, &earlier_termination_, nullptr);
  sigaction(SIGINT, &earlier_interrupt_, nullptr);
}

bool Interrupts::raised() { return interrupted; }

}  // namespace snug::cli
