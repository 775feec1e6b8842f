#pragma once

// Ranks on one machine need no network, so they listen on none. MPI and NCCL take that from the environment alone, and
// what the user has set there stays.
namespace snug {

/// Before MPI starts. It does nothing unless the launcher says that all ranks are on this machine.
void keep_mpi_off_the_network();
/// Before NCCL's first use, once all ranks are known to be on this machine.
void keep_nccl_on_loopback();

}  // namespace snug
