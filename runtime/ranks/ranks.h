#pragma once

#include "snug/runtime/device.h"

// Data-parallel training: one process, or rank, for each device.
namespace snug {

/// Whether mpirun, srun or `launch_ranks` started this process as one of several.
bool started_as_rank();

/// Meets the other ranks and opens this one's device, on which plans and trainers then work together. A process that
/// was started alone just opens it. Ranks on one machine take its GPUs in turn for "auto" and "cuda", and those of a
/// list such as "cuda:0,2". MPI is started, and finished at exit, only if the application has not started it.
Device join_ranks(std::string_view name = "auto", const DeviceOptions& options = {});

/// Runs this program `count` times on this machine as ranks, with no need for MPI, and returns the exit status of the
/// first that fails, or 0. Meanwhile it passes Ctrl-C and SIGTERM on to them as SIGTERM. Once one has failed, the
/// others have 10 seconds to end. Throws an Error if a signal ended one. Call it before starting any thread, which
/// would take those signals instead.
int launch_ranks(int count, char** argv);

}  // namespace snug
