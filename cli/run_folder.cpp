#include "snug/cli/run_folder.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <ctime>

#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/peers.h"

namespace snug::cli {
namespace {

std::filesystem::path make_run_folder() try {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  const std::string stem = fmt::format("snug-runs/{:%Y-%m-%d-%H%M%S}", *localtime_r(&now, &local));
  std::filesystem::create_directory("snug-runs");
  for (int number = 1;; ++number) {
    std::filesystem::path name = number == 1 ? stem : fmt::format("{}-{}", stem, number);
    if (std::filesystem::create_directory(name)) return name;
  }
} catch (const std::filesystem::filesystem_error& error) {
  reject("cannot write '{}': {}; name a file with --save-weights or --state, or keep nothing with --no-save",
         error.path1().string(), error.code().message());
}

}  // namespace

bool RunFolder::is_needed(const Arguments& arguments) {
  return arguments.save_weights.empty() && arguments.state.empty() && !arguments.no_save &&
         arguments.data != "synthetic";
}

RunFolder::RunFolder(const Arguments& arguments) {
  Peers& peers = arguments.peers ? *arguments.peers : Peers::alone();
  if (peers.leads()) made_ = make_run_folder();
  path_ = peers.exchange("making a folder", made_.native())[0];
}

RunFolder::~RunFolder() {
  std::error_code not_empty;
  std::filesystem::remove(made_, not_empty);
}

}  // namespace snug::cli
