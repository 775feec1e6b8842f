#pragma once

#include <chrono>
#include <string>

namespace snug::cli {

/// A bar with the time left on a terminal, and a plain line now and then elsewhere.
class Progress {
 public:
  Progress(std::string unit, int64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(int64_t done, const std::string& detail = "");

 private:
  using Clock = std::chrono::steady_clock;

  std::string unit_;
  int64_t total_;
  bool terminal_;
  bool line_open_ = false;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_;
};

}  // namespace snug::cli
