#include "snug/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>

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

Progress::Progress(std::string unit, int64_t total)
    : unit_(std::move(unit)), total_(total), terminal_(isatty(STDOUT_FILENO) != 0) {}

Progress::~Progress() {
  if (line_open_) std::cout << '\n' << std::flush;
}

void Progress::show(int64_t done, const std::string& detail) {
  using std::chrono_literals::operator""ms;
  const auto now = Clock::now();
  if (done > 1 && done < total_ && now - shown_ < (terminal_ ? 100ms : 5000ms)) return;
  shown_ = now;
  const double share = static_cast<double>(done) / static_cast<double>(total_);
  const double elapsed = std::chrono::duration<double>(now - started_).count();
  const std::string time =
      done < total_ ? format_duration(elapsed / share - elapsed) + " left" : "took " + format_duration(elapsed);
  const std::string status =
      fmt::format("{} {}/{}  {}{}{}", unit_, done, total_, detail, detail.empty() ? "" : "  ", time);
  if (!terminal_) {
    std::cout << status << '\n' << std::flush;
    return;
  }
  constexpr size_t kBar = 24;
  const std::string line =
      fmt::format("[{:<{}}] {}", std::string(static_cast<size_t>(share * kBar), '='), kBar, status);
  std::cout << '\r' << line.substr(0, terminal_width() - 1) << "\x1b[K" << std::flush;
  line_open_ = true;
}

}  // namespace snug::cli
