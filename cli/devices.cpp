#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "snug/cli/arguments.h"
#include "snug/cli/output.h"

namespace snug::cli {

void run_devices(const Arguments& arguments) {
  const auto print_row = [](const auto&... cells) { print_line(fmt::format("{:<8}{:>12}{:>12}  {}", cells...)); };
  if (!arguments.json) print_row("device", "total", "free", "description");
  for (const Device& device : list_devices()) {
    if (arguments.json) {
      print_json({{"name", device.name()},
                  {"description", device.description()},
                  {"profile", device.is_profile()},
                  {"total_bytes", device.total_bytes()},
                  {"free_bytes", device.free_bytes()}});
    } else {
      print_row(device.name(), format_bytes(device.total_bytes()), format_bytes(device.free_bytes()),
                device.description() + (device.is_profile() ? " (a profile, for planning only)" : ""));
    }
  }
  print_note(open_device("auto"));
}

}  // namespace snug::cli
