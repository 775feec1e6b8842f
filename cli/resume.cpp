#include "snug/cli/resume.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "snug/cli/values.h"
#include "snug/ops/optimizer/groups.h"
#include "snug/runtime/output_file.h"
#include "snug/runtime/ranks/ranks.h"
#include "snug/train/files/history.h"
#include "snug/train/files/json_input.h"
#include "snug/train/files/state_file.h"

namespace snug::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kOutputs{"--save-weights", "--log", "--svg", "--tensorboard"};
// The state's own contents show whether the others that cannot change have.
constexpr std::array kFixedAtStart{"--seed", "--load"};
// Typing the first drops the second.
constexpr std::array<std::pair<const char*, const char*>, 6> kRivals{{{"--steps", "--epochs"},
                                                                      {"--epochs", "--steps"},
                                                                      {"--fold", "--no-fold"},
                                                                      {"--no-fold", "--fold"},
                                                                      {"--device", "--ranks"},
                                                                      {"--optimizer", "--nesterov"}}};

// And so not of the run.
bool is_of_one_call(std::string_view name) {
  constexpr std::array kNames{"--state", "--weights", "--json", "--profile", "--check", "--no-save"};
  return std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

template <typename Value>
void set(OptionValues& options, const char* name, const Value& value) {
  options[name] = {fmt::format("{}", value)};
}

void set_model(OptionValues& options, const WeightsInfo& info) {
  std::vector<std::string> sizes;
  for (const Size2 size : info.sizes()) sizes.push_back(fmt::format("{}x{}", size.height, size.width));
  if (!info.model.empty()) set(options, "--model", info.model);
  if (info.size != Size2()) set(options, "--size", fmt::to_string(fmt::join(sizes, ",")));
}

// A run's folder may move, and then its files move with it. A copy of a state must not write the original's files.
void relocate(OptionValues& options, const fs::path& then, const fs::path& now) {
  const auto moved = [&](const fs::path& path) {
    const fs::path inside = path.lexically_normal().lexically_relative(then.parent_path());
    return inside.empty() || *inside.begin() == ".." ? fs::path() : now.parent_path() / inside;
  };
  for (const char* name : kOutputs) {
    if (!options.contains(name)) continue;
    const fs::path place = moved(options[name].back());
    options[name] = {place};
    if (place.empty() || then.filename() != now.filename()) options.erase(name);
  }
  if (const auto data = options.find("--data"); data != options.end()) {
    if (const fs::path place = moved(data->second.back()); fs::exists(place)) data->second = {place};
  }
}

OptionValues read_options(const std::string& notes, const fs::path& state) {
  return read_json(notes, fmt::format("'{}' is damaged: it does not hold its run's options", state.string()),
                   [&](const nlohmann::json& fields) {
                     OptionValues options;
                     for (const auto& [name, values] : fields.at("command").at("options").items()) {
                       for (const nlohmann::json& value : values) options[name].push_back(text_from_json(value));
                     }
                     const fs::path then = text_from_json(fields.at("command").at("state"));
                     if (then != real_path(state)) relocate(options, then, real_path(state));
                     return options;
                   });
}

}  // namespace

std::vector<std::string> recall_options(Arguments& arguments) {
  if (std::error_code ignored; !fs::is_regular_file(arguments.state, ignored)) return {};
  const StateHeader header = read_state_header(SafetensorsFile(arguments.state));
  Resumed& resumed =
      arguments.resumed.emplace(Resumed{.info = read_weights_info(arguments.state),
                                        .steps = header.position.steps,
                                        .has_options = header.position.notes.starts_with("{\"command\":")});
  OptionValues& options = resumed.options;
  if (resumed.has_options) options = read_options(header.position.notes, arguments.state);
  if (!resumed.has_options && !header.history.empty()) {
    const std::string complaint = fmt::format("'{}' is damaged: it does not hold a run's history", arguments.state);
    resumed.has_scored = History::from_text(header.history, complaint).scored_step > 0;
  }
  set_model(options, resumed.info);
  set(options, "--seed", header.position.seed);
  set(options, "--batch", header.batch);
  if (!options.contains("--optimizer")) set(options, "--optimizer", header.has_adamw ? "adamw" : "sgd");
  if (header.version == 1) set(options, "--augment", "crop");  // the default then

  for (const char* name : kFixedAtStart) {
    if (!arguments.changes(name) || (!resumed.has_options && !options.contains(name))) continue;
    refuse_to_resume(arguments.state, fmt::format("its {} is '{}', not '{}'", name, fmt::join(options[name], " "),
                                                  fmt::join(arguments.typed.at(name), " ")));
  }
  const std::string& model = resumed.info.model;
  if (std::error_code ignored;
      model.starts_with('/') && !arguments.typed.contains("--model") && !fs::exists(model, ignored))
    reject("cannot resume from '{}': its model '{}' is gone; say where it is now with --model", arguments.state, model);
  OptionValues kept = options;
  for (const auto& [typed, dropped] : kRivals) {
    if (arguments.changes(typed)) kept.erase(dropped);
  }
  if (started_as_rank()) kept.erase("--ranks");
  std::vector<std::string> words;
  for (const auto& [name, values] : kept) {
    if (arguments.typed.contains(name) || is_of_one_call(name)) continue;
    for (const std::string& value : values) words.push_back(fmt::format("{}={}", name, value));
  }
  return words;
}

std::string record_options(const Arguments& arguments, const Job& job, const Optimizer& optimizer) {
  OptionValues options = arguments.given;
  // Their defaults follow from other options, which a resume may change or leave out.
  std::visit(
      [&](const auto& settings) {
        const Schedule& schedule = settings.schedule;
        set(options, "--lr", settings.lr);
        set(options, "--schedule", word_for(schedule.kind, schedule_words()));
        set(options, "--warmup", schedule.warmup_steps);
        if (schedule.kind == Schedule::Kind::step) set(options, "--drop-every", schedule.steps);
      },
      optimizer);
  set(options, "--optimizer", name_of(optimizer));
  set(options, "--least-crop", job.images.least_crop);
  set(options, "--augment", word_for(job.images.augment, augment_words()));
  if (job.data.train->class_names().empty()) set(options, "--classes", job.classes);

  for (const auto& [name, path] :
       {std::pair("--save-weights", arguments.save_weights), std::pair("--log", arguments.log),
        std::pair("--svg", arguments.picture), std::pair("--tensorboard", arguments.tensorboard)}) {
    if (path.empty()) continue;
    const fs::path place = fs::absolute(path.substr(0, path.find_last_not_of('/') + 1));
    set(options, name, (real_path(place.parent_path()) / place.filename()).string());
  }
  if (names_path(arguments)) set(options, "--data", fs::canonical(arguments.data).string());
  nlohmann::json stored = nlohmann::json::object();
  for (const auto& [name, values] : options) {
    if (is_of_one_call(name)) continue;
    for (const std::string& value : values) stored[name].push_back(text_to_json(value));
  }
  return nlohmann::json{{"command", {{"options", stored}, {"state", text_to_json(real_path(arguments.state))}}}}.dump();
}

}  // namespace snug::cli
