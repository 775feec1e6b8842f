#pragma once

#include <functional>
#include <memory>
#include <span>

#include "snug/runtime/error.h"
#include "snug/runtime/exec/call.h"
#include "snug/runtime/profile.h"

namespace snug {

/// Device memory, freed with the pointer.
using Allocation = std::unique_ptr<std::byte, void (*)(std::byte*)>;

/// Carries host bytes into one range of device memory while earlier work still runs.
class Inbox {
 public:
  virtual ~Inbox() = default;
  /// The host bytes to fill. Waits until the last message has left them.
  virtual std::byte* open() = 0;
  /// Delivers them once the last message has been read, and has `reader` queue the work that reads this one.
  virtual void send(const std::function<void()>& reader) = 0;
};

/// Carries one range of device memory to the host without stopping the queue.
class Outbox {
 public:
  virtual ~Outbox() = default;
  /// Copies the range once the work queued so far is done.
  virtual void request() = 0;
  virtual const std::byte* wait() = 0;
};

class Communicator;

/// An ordered queue of work on one device.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Allocation allocate(Bytes bytes) = 0;
  /// Host memory that copies and kernels can reach.
  virtual Allocation allocate_pinned(Bytes bytes) = 0;
  /// These two wait for the queue.
  virtual void write(std::byte* target, std::span<const std::byte> host) = 0;
  virtual void read(const std::byte* source, std::span<std::byte> host) = 0;
  virtual void fill(std::span<std::byte> target, uint8_t value) = 0;
  virtual std::unique_ptr<Inbox> make_inbox(std::span<std::byte> target) = 0;
  virtual std::unique_ptr<Outbox> make_outbox(std::span<const std::byte> source) = 0;

  /// Chooses and loads every kernel that the calls need, on scratch memory no larger than one call's operands.
  /// Operands in `pinned` stay there. Of the other addresses it uses only which are equal.
  virtual void rehearse(std::span<const Call> calls, std::span<const std::byte> pinned) = 0;
  /// How many rival kernels it has tried so far. Each trial gives back the stack that any kernel had grown.
  virtual int64_t trials() const { return 0; }
  virtual void run(const Call& call) = 0;
  /// The fastest way to queue these calls again and again. They must outlive the result.
  virtual std::function<void()> record(std::span<const Call> calls) = 0;
  /// Runs the calls, and returns the seconds that each took.
  virtual std::vector<double> time(std::span<const Call> calls) = 0;
  virtual void wait() = 0;
  /// Waits too, so that a fault inside the call's kernels is laid at its door and not at a later one's.
  void run_alone(const Call& call) {
    run(call);
    try {
      wait();
    } catch (const Error& error) {
      throw Error(call.label + ": " + error.what());
    }
  }
  /// Connects to the other ranks when it is first asked for, which all of them must do together.
  virtual Communicator& communicator() = 0;

  /// What snug holds on the device, as the system counts it: now, and the most seen so far.
  virtual Bytes used_bytes() = 0;
  virtual Bytes peak_bytes() = 0;
};

}  // namespace snug
