#include "snug/cli/ranks.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "snug/cli/output.h"
#include "snug/cli/values.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/ranks.h"
#include "snug/runtime/ranks/world.h"

namespace snug::cli {
namespace {

void run_as_rank(Subcommand subcommand, const Arguments& arguments) {
  const int asked = ranks_asked_for(arguments);
  if (asked != arguments.peers->size())
    reject("the options are for {} ranks, but {} were started", asked, arguments.peers->size());
  if (subcommand != run_train && subcommand != run_eval && subcommand != run_plan)
    reject("only train, eval and plan run as several ranks; with --ranks 1 each process works alone");
  subcommand(arguments);
}

int run_alone_or_launch(Subcommand subcommand, const Arguments& arguments, char** argv) {
  const int asked = ranks_asked_for(arguments);
  if (asked > 1 && (subcommand == run_train || subcommand == run_eval)) return launch_ranks(asked, argv);
  if (asked > 1 && (subcommand == run_predict || subcommand == run_verify || arguments.measure))
    reject("predict, verify and sweep --measure run on one device, not on {}", asked);
  subcommand(arguments);
  return 0;
}

}  // namespace

int run_on_ranks(int argc, char** argv, Arguments& arguments) {
  Subcommand subcommand = nullptr;
  std::exception_ptr unparsed;
  try {
    subcommand = parse(argc, argv, arguments);
    if (!subcommand) return 0;
  } catch (const InputError&) {
    if (!started_as_rank()) throw;
    unparsed = std::current_exception();  // the others must hear of it
  }
  if (!unparsed && (!started_as_rank() || arguments.ranks == 1 || subcommand == run_devices))
    return run_alone_or_launch(subcommand, arguments, argv);

  arguments.peers = &world(unparsed ? Arguments().timeout : arguments.timeout);
  if (!leads(arguments)) mute_output();
  arguments.peers->together("ending",
                            [&] { unparsed ? std::rethrow_exception(unparsed) : run_as_rank(subcommand, arguments); });
  return 0;
}

bool leads(const Arguments& arguments) { return !arguments.peers || arguments.peers->leads(); }

bool tells_errors(const Arguments& arguments) { return leads(arguments) || arguments.peers->is_lost(); }

int ranks_asked_for(const Arguments& arguments) {
  const auto listed = static_cast<int>(devices_in(arguments.device).size());
  // Under a launcher, the list is of each machine's devices.
  if (arguments.peers) return arguments.ranks > 0 ? arguments.ranks : arguments.peers->size();
  if (listed == 1) return arguments.ranks;
  if (arguments.ranks > 0 && arguments.ranks != listed)
    reject("--ranks is {}, but --device names {}", arguments.ranks, listed);
  return listed;
}

int threads_for(const Arguments& arguments) {
  if (!arguments.peers) return arguments.threads;
  const std::vector<std::string> hosts = arguments.peers->exchange("joining", host_name());
  if (arguments.threads > 0 || std::getenv("OMP_NUM_THREADS")) return arguments.threads;
  const auto share = static_cast<int>(std::thread::hardware_concurrency() / std::ranges::count(hosts, host_name()));
  return std::clamp(share, 1, cpu::thread_count());
}

void agree_on_job(Peers& peers, const Arguments& arguments) {
  peers.agree(
      "opening its data",
      fmt::format(
          "--label-smoothing {}\n--class-weights '{}'\n--augment {}\n--least-crop {}\n--resize {}\n--val-split {}",
          arguments.label_smoothing, arguments.class_weights, word_for(arguments.augment, augment_words()),
          arguments.least_crop.value_or(0), arguments.resize ? word_for(*arguments.resize, resize_words()) : "",
          arguments.val_split));
}

Totals add_up_ranks(const Trainer& trainer, const std::set<std::string>& skipped_images) {
  Peers& peers = peers_of(trainer.device());
  const std::vector<Bytes> peaks = peers.gather("reporting", trainer.memory().measured_peak_bytes);
  // A picture may fall to another rank in each epoch.
  std::string own;
  for (const std::string& message : skipped_images) own += message + '\0';
  std::set<std::string> skipped;
  for (const std::string& messages : peers.exchange("reporting", own)) {
    std::istringstream stream(messages);
    for (std::string message; std::getline(stream, message, '\0');) skipped.insert(message);
  }
  return {peaks, std::ranges::max(peaks), std::ssize(skipped)};
}

}  // namespace snug::cli
