#pragma once

#include "snug/cli/arguments.h"
#include "snug/train/loop/trainer.h"

// The command as one of several processes.
namespace snug::cli {

/// Parses the arguments and runs the subcommand: alone, as a rank, or in ranks that it starts. Returns the exit status,
/// or throws the error that all ranks have. Only rank 0 has a standard output.
int run_on_ranks(int argc, char** argv, Arguments& arguments);

bool leads(const Arguments& arguments);
/// Rank 0 speaks for all, unless they have lost each other.
bool tells_errors(const Arguments& arguments);

/// By --ranks or a list of devices, or 0.
int ranks_asked_for(const Arguments& arguments);
/// Ranks on one machine divide its cores.
int threads_for(const Arguments& arguments);
/// Throws InputError if the ranks differ in options that reach no plan.
void agree_on_job(Peers& peers, const Arguments& arguments);

struct Totals {
  std::vector<Bytes> peak_bytes_by_rank;  // measured
  Bytes peak_bytes = 0;                   // the largest
  int64_t skipped_images = 0;
};
Totals add_up_ranks(const Trainer& trainer, const std::set<std::string>& skipped_images);

}  // namespace snug::cli
