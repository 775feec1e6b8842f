#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace snug {

/// Moves host memory among ranks. Every rank makes the same calls, from one thread at a time.
class Transport {
 public:
  /// Called again and again while a call waits for the others. It throws to give up.
  using Patience = std::function<void()>;
  static constexpr int kEveryRank = -1;

  Transport(int rank, int size) : rank(rank), size(size) {}
  virtual ~Transport() = default;

  /// Each rank's message, of any length.
  virtual std::vector<std::string> all_gather(std::string_view mine, const Patience& patience) = 0;
  /// In place, for the rank `root` or for kEveryRank.
  virtual void sum(std::span<float> values, int root, const Patience& patience) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int root, const Patience& patience) = 0;

  /// Whether a thread may use it that did not make it.
  virtual bool allows_threads() const { return true; }
  /// Throws if a rank is known to be gone. Any thread may call it at any time.
  virtual void check() const {}
  /// Whether the others can still be told that this rank is leaving.
  virtual bool is_open() const { return true; }
  /// Once all ranks are leaving.
  virtual void close() {}

  const int rank;
  const int size;
};

/// Among the processes that mpirun or srun started.
std::unique_ptr<Transport> open_mpi_transport();

/// Holds a connected socket's descriptor for each other rank, and -1 for this one, with spaces between.
inline constexpr const char* kSocketsVariable = "SNUG_RANK_SOCKETS";
std::unique_ptr<Transport> open_socket_transport(const std::string& descriptors);

/// Lets others have the core, for a small part of the time that a wait has taken so far.
void back_off(std::chrono::steady_clock::time_point waiting_since);

}  // namespace snug
