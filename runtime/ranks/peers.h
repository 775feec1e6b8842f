#pragma once

#include <atomic>
#include <cstring>
#include <exception>
#include <mutex>

#include "snug/runtime/ranks/transport.h"

namespace snug {

/// How the ranks' hosts keep in step. They meet in exchanges, and a rank that has failed brings its error to the next
/// one, whichever that is, so that all throw it and can still save together. One comes before any work with
/// collectives. For a process alone, all of this costs nothing.
class Peers {
 public:
  static Peers& alone();

  explicit Peers(std::unique_ptr<Transport> transport = nullptr) : transport_(std::move(transport)) {}
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  /// Waits until all are leaving, or tells those that go on.
  ~Peers();

  int rank() const { return transport_ ? transport_->rank : 0; }
  int size() const { return transport_ ? transport_->size : 1; }
  bool leads() const { return rank() == 0; }

  /// Each rank's message. `topic` says what this one is doing, and all must be doing the same.
  std::vector<std::string> exchange(std::string_view topic, std::string_view mine = {});
  template <typename T>
  std::vector<T> gather(std::string_view topic, const T& mine) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all;
    for (const std::string& message : exchange(topic, {reinterpret_cast<const char*>(&mine), sizeof(T)}))
      std::memcpy(static_cast<void*>(&all.emplace_back()), message.data(), sizeof(T));
    return all;
  }
  /// Throws an InputError that quotes the first line in which a rank's text differs from rank 0's.
  void agree(std::string_view topic, const std::string& lines);
  /// Does `work` on every rank. If it throws on any, this throws on all.
  void together(std::string_view topic, const std::function<void()>& work);
  /// Tells the others of a failure, unless they know. Returns the one that all ranks now have.
  std::exception_ptr share(const std::exception_ptr& failure);

  /// Gives `work` the transport, and patience for the timeout. If it throws, the ranks are lost.
  void use(const std::function<void(Transport&, const Transport::Patience&)>& work);
  bool allows_threads() const { return transport_->allows_threads(); }

  // Any thread may call these.
  /// Ranks that are out of step for good are lost: whatever needs them throws the first such reason from then on.
  void lose(const std::string& reason);
  bool is_lost() const { return lost_; }
  void check() const;
  /// Also throws, and loses them, if one is known to be gone or a wait has passed the timeout.
  void check_wait(std::chrono::steady_clock::time_point since);

  std::atomic<double> timeout_seconds = 0;

 private:
  std::vector<std::string> trade(const std::string& message);
  void check_time(std::chrono::steady_clock::time_point since) const;

  std::unique_ptr<Transport> transport_;
  std::exception_ptr shared_;
  std::atomic<bool> lost_ = false;
  std::once_flag losing_;
  std::string why_lost_;
};

}  // namespace snug
