#pragma once

#include <csignal>
#include <map>

namespace snug::cli {

/// While it lives, Ctrl-C, SIGTERM, a hang-up and a limit on processor time only raise a flag, and a closed pipe or a
/// limit on file sizes only fails the write. A second Ctrl-C ends the process at once.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  static bool raised();

 private:
  std::map<int, struct sigaction> earlier_;
};

}  // namespace snug::cli
