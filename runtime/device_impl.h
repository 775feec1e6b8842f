#pragma once

#include "snug/runtime/device.h"
#include "snug/runtime/exec/backend.h"
#include "snug/runtime/ranks/peers.h"

namespace snug {

/// What stands behind a Device.
class DeviceImpl {
 public:
  explicit DeviceImpl(std::string name) : name(std::move(name)) {}
  virtual ~DeviceImpl() = default;

  static DeviceImpl& of(const Device& device) { return *device.impl_; }
  static Device wrap(std::shared_ptr<DeviceImpl> impl) { return Device(std::move(impl)); }

  /// With the memory that is free at this moment.
  virtual DeviceProfile profile() const = 0;
  virtual bool runs() const { return true; }
  virtual std::unique_ptr<Backend> start() = 0;
  /// Takes note of what a started backend holds before it has an arena, and returns the overhead to plan with.
  virtual Bytes learn_overhead(Bytes /*measured*/) { return profile().overhead_bytes; }
  /// Once a backend has started: the rate of its link to the host, to plan with.
  virtual double learn_link_rate() { return profile().link_bytes_per_second; }

  /// The other processes that hold its memory, as a phrase. Empty where the driver does not tell.
  virtual std::string other_users() const { return ""; }

  /// The same for all processes of a machine that share this memory.
  virtual std::string identity() const { return name; }

  std::string name;
  std::string note;
  Peers* peers = &Peers::alone();
  int sharers = 1;  // the ranks on this device, which divide its free memory
  int ranks_on_machine = 1;
};

inline Peers& peers_of(const Device& device) { return *DeviceImpl::of(device).peers; }

}  // namespace snug
