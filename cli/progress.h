#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace snug::cli {

/// A bar with the time left on a terminal, and a plain line now and then elsewhere.
class Progress {
 public:
  explicit Progress(bool silent);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_line(); }

  /// `detail` gets the units done per second, and is called only when something is shown.
  void show(const char* unit, int64_t done, int64_t total, const std::function<std::string(double)>& detail = {});
  /// Before anything else is printed.
  void end_line();

 private:
  using Clock = std::chrono::steady_clock;

  bool silent_;
  bool terminal_;
  bool line_open_ = false;
  int64_t first_done_ = -1;  // with the time, where the rate is measured from
  Clock::time_point started_;
  Clock::time_point shown_;
};

}  // namespace snug::cli
