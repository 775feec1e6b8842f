#include "snug/runtime/ranks/ranks.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/loopback.h"
#include "snug/runtime/ranks/world.h"

namespace snug {
namespace {

// As Open MPI's mpirun, MPICH's and srun tell it. A batch script of Slurm's own has none of these.
int launcher_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(name)) return std::atoi(value);
  }
  return 0;
}

std::unique_ptr<Transport> open_transport() {
  if (const char* sockets = std::getenv(kSocketsVariable)) return open_socket_transport(sockets);
  keep_mpi_off_the_network();
  std::unique_ptr<Transport> transport = open_mpi_transport();
  if (transport->size < launcher_ranks()) {
    reject(
        "{} processes were started, but MPI joined {}; use the mpirun of the MPI that snug was built with, or srun "
        "--mpi=pmix",
        launcher_ranks(), transport->size);
  }
  return transport;
}

// A launcher that shows each rank one card has chosen for it.
std::string own_device(std::string_view name, int local_rank, int local_ranks) {
  const std::vector<std::string> listed = devices_in(name);
  if (listed.size() > 1 && std::ssize(listed) != local_ranks)
    reject("'{}' names {} devices, but this machine has {} of the ranks", name, listed.size(), local_ranks);
  if (listed.size() > 1) return listed[local_rank];
  if (name != "auto" && name != "cuda") return listed[0];
  const auto gpus =
      std::ranges::count_if(list_devices(), [](const Device& d) { return d.is_gpu() && !d.is_profile(); });
  return gpus == 0 ? listed[0] : fmt::format("cuda:{}", local_rank % gpus);
}

}  // namespace

bool started_as_rank() {
  return std::getenv(kSocketsVariable) || launcher_ranks() > 1 || (launcher_ranks() == 0 && std::getenv("PMIX_RANK"));
}

Peers& world(double timeout_seconds) {
  if (!(timeout_seconds > 0)) reject("the timeout must be above 0 seconds, not {}", timeout_seconds);
  if (!started_as_rank()) return Peers::alone();
  static Peers peers(open_transport());
  peers.timeout_seconds = timeout_seconds;
  return peers;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<std::string> devices_in(std::string_view list) {
  std::vector<std::string> names;
  for (size_t begin = 0, end = 0; end != std::string::npos; begin = end + 1) {
    end = list.find(',', begin);
    const std::string_view name = list.substr(begin, end - begin);
    if (begin > 0 && !list.starts_with("cuda:")) reject("'{}' is not a list of GPUs like cuda:0,1", list);
    names.push_back((begin == 0 || name.starts_with("cuda:") ? "" : "cuda:") + std::string(name));
  }
  return names;
}

Device join_ranks(std::string_view name, const DeviceOptions& options) {
  Peers& peers = world(options.timeout_seconds);
  const std::vector<std::string> hosts = peers.exchange("joining", host_name());
  const std::string& host = hosts[peers.rank()];
  const auto local_rank = static_cast<int>(std::count(hosts.begin(), hosts.begin() + peers.rank(), host));
  const auto local_ranks = static_cast<int>(std::ranges::count(hosts, host));
  if (peers.size() > 1 && local_ranks == peers.size()) keep_nccl_on_loopback();
  std::optional<Device> device;
  peers.together("opening its device",
                 [&] { device = open_device(own_device(name, local_rank, local_ranks), options); });
  peers.agree("opening its device", device->is_gpu() ? "a GPU" : "the CPU");

  DeviceImpl& impl = DeviceImpl::of(*device);
  const std::vector<std::string> places = peers.exchange("opening its device", host + impl.identity());
  impl.sharers = device->is_profile() ? 1 : static_cast<int>(std::ranges::count(places, places[peers.rank()]));
  impl.ranks_on_machine = local_ranks;
  impl.peers = &peers;
  return *device;
}

}  // namespace snug
