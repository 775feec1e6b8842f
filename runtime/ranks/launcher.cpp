#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <optional>

#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/ranks.h"
#include "snug/runtime/ranks/transport.h"

namespace snug {
namespace {

using Clock = std::chrono::steady_clock;

// The ranks' processes, which do not outlive it. Signals for them wait to be read while it lives.
class Children {
 public:
  Children() {
    sigemptyset(&signals_);
    for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&signals_, signal);
    struct sigaction hang_up {};
    sigaction(SIGHUP, nullptr, &hang_up);
    if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals_, SIGHUP);  // as it is under nohup
    pthread_sigmask(SIG_BLOCK, &signals_, &earlier_mask_);
    // A process may inherit SIGCHLD as ignored, and the system then discards its children's exit statuses.
    struct sigaction keep_statuses {};
    keep_statuses.sa_handler = SIG_DFL;
    sigaction(SIGCHLD, &keep_statuses, &earlier_child_action_);
  }
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() {
    signal_all(SIGKILL);
    for (const pid_t child : running_) {
      if (child > 0) waitpid(child, nullptr, 0);
    }
    sigaction(SIGCHLD, &earlier_child_action_, nullptr);
    pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
  }

  void start(char** argv, const std::vector<int>& sockets) {
    std::string variable = fmt::format("{}={}", kSocketsVariable, fmt::join(sockets, " "));
    std::vector<char*> environment{variable.data()};
    for (char** entry = environ; *entry; ++entry) environment.push_back(*entry);
    environment.push_back(nullptr);
    // By its own name, which then shows in a list of processes.
    const std::string program = std::filesystem::read_symlink("/proc/self/exe");

    const pid_t child = fork();
    if (child < 0) fail("cannot start rank {}: {}", running_.size(), std::strerror(errno));
    if (child > 0) return running_.push_back(child);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &earlier_mask_, nullptr);
    for (const int socket : sockets) fcntl(socket, F_SETFD, 0);
    execve(program.c_str(), argv, environment.data());
    std::perror(program.c_str());
    _exit(127);
  }

  int wait() {
    constexpr std::chrono::seconds kGrace(10);
    constexpr timespec kPause{0, 100'000'000};
    std::optional<Clock::time_point> deadline;
    int exit_status = 0;
    std::string killed;
    while (std::ranges::count(running_, 0) < std::ssize(running_) && (!deadline || Clock::now() < *deadline)) {
      // Not as SIGINT: a terminal has sent them that already, and a second would end them at once.
      if (const int signal = sigtimedwait(&signals_, nullptr, &kPause); signal > 0 && signal != SIGCHLD)
        signal_all(SIGTERM);
      for (size_t rank = 0; rank < running_.size(); ++rank) {
        int status = 0;
        if (running_[rank] == 0 || waitpid(running_[rank], &status, WNOHANG) == 0) continue;
        running_[rank] = 0;
        if (status != 0 && !deadline) deadline = Clock::now() + kGrace;
        if (WIFEXITED(status) && exit_status == 0) exit_status = WEXITSTATUS(status);
        if (WIFSIGNALED(status) && killed.empty())
          killed =
              fmt::format("rank {} was ended by signal {} ({})", rank, WTERMSIG(status), strsignal(WTERMSIG(status)));
      }
    }
    if (!killed.empty()) throw Error(killed);
    return exit_status;
  }

 private:
  void signal_all(int signal) const {
    for (const pid_t child : running_) {
      if (child > 0) kill(child, signal);
    }
  }

  sigset_t signals_{};
  sigset_t earlier_mask_{};
  struct sigaction earlier_child_action_ {};
  std::vector<pid_t> running_;  // 0 once it has ended
};

}  // namespace

int launch_ranks(int count, char** argv) {
  constexpr int kMost = 32;  // each pair has a socket
  if (count < 1 || count > kMost) reject("snug starts 1 to {} ranks, not {}; mpirun starts more", kMost, count);
  if (started_as_rank()) reject("this process is one of several ranks already, and cannot start more");
  Children children;
  std::vector<std::vector<int>> sockets(count, std::vector<int>(count, -1));
  for (int rank = 0; rank < count; ++rank) {
    for (int other = rank + 1; other < count; ++other) {
      std::array<int, 2> ends{};
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        fail("cannot connect the ranks: {}", std::strerror(errno));
      sockets[rank][other] = ends[0];
      sockets[other][rank] = ends[1];
    }
    children.start(argv, sockets[rank]);
    for (const int socket : sockets[rank]) {
      if (socket >= 0) close(socket);
    }
  }
  return children.wait();
}

}  // namespace snug
