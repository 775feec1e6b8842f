#pragma once

#include <csignal>

namespace snug::cli {

/// While it lives, Ctrl-C and SIGTERM only raise a flag. A second Ctrl-C ends the process at once.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  static bool raised();

 private:
  struct sigaction earlier_interrupt_ {};
  struct sigaction earlier_termination_ {};
};

}  // namespace snug::cli
