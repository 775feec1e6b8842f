#include "snug/cli/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <utility>

#include "snug/cli/output.h"

namespace snug::cli {
namespace {

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole >= 3600) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return whole >= 60 ? fmt::format("{}m{:02}s", whole / 60, whole % 60) : fmt::format("{}s", whole);
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(bool silent) : silent_(silent), terminal_(isatty(STDOUT_FILENO) != 0) {}

void Progress::end_line() {
  if (std::exchange(line_open_, false)) std::cout << '\n' << std::flush;
}

void Progress::show(const char* unit, int64_t done, int64_t total, const std::function<std::string(double)>& detail) {
  using std::chrono_literals::operator""ms;
  const auto now = Clock::now();
  const bool first = first_done_ < 0 || done <= first_done_;
  if (first) {
    first_done_ = done;
    started_ = now;
  }
  const bool due = now - (first ? Clock::time_point() : shown_) >= (terminal_ ? 100ms : 5000ms);
  // In a log, a short job with nothing more to say needs no line.
  const bool worth_it = terminal_ || detail || now - started_ >= 5000ms;
  if (silent_ || !worth_it || !(due || done == total || (terminal_ && done == first_done_ + 1))) return;
  shown_ = now;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const double elapsed = std::chrono::duration<double>(now - started_).count();
  const double rate = first ? 0 : static_cast<double>(done - first_done_) / elapsed;
  std::string status = fmt::format("{} {}/{}", unit, done, total);
  if (detail) status += "  " + detail(rate);
  if (!first)
    status += done < total ? "  " + format_duration(static_cast<double>(total - done) / rate) + " left"
                           : "  took " + format_duration(elapsed);
  if (!terminal_) return print_line(status);
  constexpr size_t kBar = 12;
  const std::string line =
      fmt::format("[{:<{}}] {}", std::string(static_cast<size_t>(share * kBar), '='), kBar, status);
  std::cout << '\r' << line.substr(0, terminal_width() - 1) << "\x1b[K" << std::flush;
  line_open_ = true;
}

}  // namespace snug::cli
