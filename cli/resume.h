#pragma once

#include "snug/cli/job.h"

// A state holds its run's options, so that a resume changes only those that are given anew.
namespace snug::cli {

/// If --state names a file, sets `resumed`, and returns the words for the run's options that were not typed. Throws
/// InputError for one that contradicts the state.
std::vector<std::string> recall_options(Arguments& arguments);

/// The notes for a state: the options, with the defaults as this run has settled them.
std::string record_options(const Arguments& arguments, const Job& job, const Optimizer& optimizer);

}  // namespace snug::cli
