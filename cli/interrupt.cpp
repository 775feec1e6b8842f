#include "snug/cli/interrupt.h"

#include <atomic>

namespace snug::cli {
namespace {
std::atomic<bool> interrupted = false;
}

Interrupts::Interrupts() {
  interrupted = false;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGXCPU, SIGPIPE, SIGXFSZ}) {
    sigaction(signal, nullptr, &earlier_[signal]);
    if (signal == SIGHUP && earlier_[signal].sa_handler == SIG_IGN) continue;  // under nohup
    struct sigaction action {};
    action.sa_handler = [](int /*signal*/) { interrupted = true; };
    if (signal == SIGPIPE || signal == SIGXFSZ) action.sa_handler = SIG_IGN;
    // Launchers send SIGTERM both to a process and to its group, so a second one means nothing.
    action.sa_flags = SA_RESTART | (signal == SIGINT ? SA_RESETHAND : 0);
    sigaction(signal, &action, nullptr);
  }
}

Interrupts::~Interrupts() {
  for (const auto& [signal, action] : earlier_) sigaction(signal, &action, nullptr);
}

bool Interrupts::raised() { return interrupted; }

}  // namespace snug::cli
