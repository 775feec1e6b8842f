#include "snug/runtime/ranks/loopback.h"

#include <cstdlib>
#include <string_view>

namespace snug {

// Open MPI's TCP transport listens on every address, whichever interfaces it is told to use, and so may UCX.
void keep_mpi_off_the_network() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view(value ? value : "");
  };
  const std::string_view ranks = variable("OMPI_COMM_WORLD_SIZE");
  const bool one_machine =
      ranks.empty() ? variable("SLURM_STEP_NUM_NODES") == "1" : ranks == variable("OMPI_COMM_WORLD_LOCAL_SIZE");
  if (!one_machine) return;
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self,vader", 0);  // shared memory, under a name that versions 4 and 5 both know
}

void keep_nccl_on_loopback() { setenv("NCCL_SOCKET_IFNAME", "lo", 0); }

}  // namespace snug
