#include "snug/cli/values.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <regex>

#include "snug/cli/job.h"
#include "snug/cli/ranks.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/text.h"

namespace snug::cli {
namespace {

// The pattern's groups, or none if the text does not fit. Letter case and spaces around the text do not count.
std::vector<std::string> groups_in(const std::string& text, const std::string& pattern) {
  constexpr size_t kLongest = 1000;  // the library matches by recursion
  std::smatch groups;
  if (text.size() <= kLongest) std::regex_match(text, groups, std::regex(" *" + pattern + " *", std::regex::icase));
  return {groups.begin(), groups.end()};
}

std::vector<std::string> split_at_commas(const std::string& text) {
  static const std::regex comma(" ?, ?");
  const std::string ended = text + ',';
  return {std::sregex_token_iterator(ended.begin(), ended.end(), comma, -1), {}};
}

double parse_number(const char* option, std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) reject("{}: '{}' is not a number", option, text);
  return value;
}

template <typename Parse>
auto parse_as(const char* option, const Parse& parse, std::string_view text) try {
  return parse(text);
} catch (const InputError& error) {
  reject("{}: {}", option, error.what());
}

ParameterGroup parse_group(const std::string& text) {
  const size_t colon = text.rfind(':');
  ParameterGroup group{text.substr(0, colon)};
  for (const std::string& setting : split_at_commas(colon == std::string::npos ? "" : text.substr(colon + 1))) {
    const std::vector<std::string> parts = groups_in(setting, "(?:(lr)|decay) *= *(.*)");
    if (parts.empty()) reject("--group: '{}' is not like fc:lr=0.1,decay=0", text);
    (parts[1].empty() ? group.weight_decay : group.lr) = parse_number("--group", parts[2]);
  }
  return group;
}

Schedule schedule_of(const Arguments& arguments, int64_t steps) {
  using Kind = Schedule::Kind;
  // A run counted in steps is often lengthened later, which would move a cosine.
  const bool fine_tuning = !arguments.weights.empty() && !arguments.lr && !arguments.steps;
  const Kind kind = arguments.schedule.value_or(fine_tuning ? Kind::cosine : Kind::constant);
  if (kind != Kind::step && arguments.typed.contains("--drop-every")) reject("--drop-every needs --schedule step");
  Schedule schedule;
  if (kind == Kind::step) schedule = Schedule::step(arguments.drop_every.value_or(steps / 3 + 1));
  if (kind == Kind::cosine) schedule = Schedule::cosine(std::max<int64_t>(1, steps), arguments.lr ? 0 : steps / 5);
  schedule.warmup_steps = arguments.warmup.value_or(schedule.warmup_steps);
  return schedule;
}

// Networks are sold in bits: 100Gb/s, 100Gbit or 100Gbps.
double parse_rate(const std::string& text) {
  const std::vector<std::string> parts = groups_in(text, "(.*?)(b?)(its?)?(ps|/s)?");
  if (parts.empty()) reject("--link: '{}' is not a rate like 100GB/s or 25Gbit/s", text);
  const bool mixed_case = parts[1] != to_lower(parts[1]);
  const bool bits = !parts[3].empty() ||
                    (to_lower(parts[4]) == "ps" ? parts[2] != "B" || parts[4] == "PS" : parts[2] == "b" && mixed_case);
  return static_cast<double>(parse_as("--link", parse_bytes, parts[1] + parts[2])) / (bits ? 8 : 1);
}

Size2 parse_size(const std::string& text) {
  const std::vector<std::string> sides = groups_in(text, "0*([1-9][0-9]{0,17})(?: *(?:x|×) *0*([1-9][0-9]{0,17}))?");
  if (sides.empty()) reject("--size: '{}' is not a size like 224 or 800x1333", text);
  return {std::stoll(sides[1]), std::stoll(sides[sides[2].empty() ? 1 : 2])};
}

}  // namespace

Shape parse_volume(const std::string& text) {
  const std::string side = "0*([1-9][0-9]{0,17})";
  const std::vector<std::string> sides = groups_in(text, fmt::format("{0}(?: *(?:x|×) *{0} *(?:x|×) *{0})?", side));
  if (sides.empty()) reject("--size: '{}' is not the size of a volume, like 256 or 256x256x128", text);
  if (sides[2].empty()) return Shape(3, std::stoll(sides[1]));
  return {std::stoll(sides[1]), std::stoll(sides[2]), std::stoll(sides[3])};
}

std::vector<Size2> parse_sizes(const std::string& text) {
  std::vector<Size2> sizes;
  for (const std::string& part : split_at_commas(text)) {
    const Size2 size = parse_size(part);
    if (std::ranges::count(sizes, size) > 0) reject("--size: '{}' is given twice", part);
    sizes.push_back(size);
  }
  return sizes;
}

DeviceOptions device_options(const Arguments& arguments) {
  DeviceOptions options{
      .exclusive = true, .architecture = arguments.architecture, .timeout_seconds = arguments.timeout};
  if (!arguments.workspace.empty()) options.workspace_limit = parse_as("--workspace", parse_bytes, arguments.workspace);
  return options;
}

PlanOptions plan_options(const Arguments& arguments) {
  if (arguments.fold == Fold::always && arguments.no_rewrite && arguments.typed.contains("--fold"))
    reject("--fold always does not apply with --no-rewrite, as the fold is a rewrite");
  return {.batch = arguments.batch,
          .budget = arguments.budget ? parse_as("--budget", parse_budget, *arguments.budget) : Budget(),
          .precision = arguments.precision,
          .micro_batch = arguments.micro_batch,
          .min_micro_batch = arguments.min_micro_batch,
          .recompute = !arguments.no_recompute,
          .in_place = !arguments.no_in_place,
          .rewrite = !arguments.no_rewrite,
          .fold = arguments.fold,
          .freeze = arguments.freeze,
          .freeze_norm = arguments.freeze_norm,
          .check = arguments.check,
          .offload = !arguments.no_offload,
          .offload_limit = arguments.offload_limit.empty()
                               ? PlanOptions().offload_limit
                               : parse_as("--offload-limit", parse_bytes, arguments.offload_limit),
          .ranks = ranks_asked_for(arguments),
          .shard = arguments.shard,
          .link_bytes_per_second = arguments.link.empty() ? 0 : parse_rate(arguments.link),
          .tile = arguments.tile,
          .ema = arguments.ema,
          .lora = arguments.lora,
          .frozen = arguments.frozen};
}

Optimizer optimizer_of(const Arguments& arguments, int64_t steps) {
  std::vector<ParameterGroup> groups(arguments.groups.size());
  std::ranges::transform(arguments.groups, groups.begin(), parse_group);
  const Schedule schedule = schedule_of(arguments, steps);
  // A run of known length can afford a higher rate, which a network survives only after a warm-up.
  const bool cosine = schedule.kind == Schedule::Kind::cosine;
  const double momentum = arguments.momentum.value_or(0.9);
  // SGD's best rate depends on the scale of the pretrained weights' gradients, which AdamW divides out.
  const bool adapts = arguments.lora.rank > 0;
  const bool untuned = !arguments.nesterov && (arguments.decoder || adapts ||
                                               (!arguments.weights.empty() && !arguments.lr && !arguments.momentum));
  if (arguments.optimizer == "sgd" || (arguments.optimizer.empty() && !untuned)) {
    return Sgd{arguments.lr.value_or(cosine ? 0.05 * static_cast<double>(arguments.batch) / 256 : 0.01),
               momentum,
               arguments.weight_decay.value_or(1e-4),
               schedule,
               arguments.nesterov,
               arguments.clip,
               groups};
  }
  if (arguments.nesterov) reject("--nesterov is for sgd, not {}", arguments.optimizer);
  const double from_random = arguments.decoder ? 3e-4 : 0;
  const double own_lr = adapts                      ? 2e-4
                        : arguments.weights.empty() ? from_random
                                                    : choose_model(arguments).fine_tuning_lr;
  const double usual_lr = cosine || arguments.weights.empty() ? 1e-3 : 2e-4;
  const double lr = arguments.lr.value_or(own_lr > 0 ? own_lr : usual_lr);
  if (arguments.optimizer == "adam") {
    return Adam{.lr = lr,
                .beta1 = momentum,
                .weight_decay = arguments.weight_decay.value_or(0),
                .schedule = schedule,
                .clip = arguments.clip,
                .groups = groups};
  }
  return AdamW{.lr = lr,
               .beta1 = momentum,
               .weight_decay = arguments.weight_decay.value_or(0.01),
               .schedule = schedule,
               .clip = arguments.clip,
               .groups = groups,
               .eight_bit = arguments.optimizer == "adamw8bit"};
}

NormalizeOptions normalization_of(const Arguments& arguments, NormalizeOptions usual) {
  const auto read = [](const char* option, const std::string& text, std::array<float, 3>& levels, bool positive) {
    if (text.empty()) return;
    const std::vector<std::string> parts = split_at_commas(text);
    if (parts.size() != 3 && parts.size() != 1) reject("{}: '{}' is not three numbers like 0.5,0.5,0.5", option, text);
    for (size_t channel = 0; channel < levels.size(); ++channel) {
      const float level = levels[channel] = static_cast<float>(parse_number(option, parts[channel % parts.size()]));
      if (!(level >= 0 && level <= 1) || (positive && level == 0))
        reject("{}: {} is not {} 1; divide levels of up to 255 by 255", option, level,
               positive ? "above 0 and at most" : "from 0 to");
    }
  };
  read("--mean", arguments.mean, usual.mean, false);
  read("--std", arguments.deviation, usual.deviation, true);
  if (arguments.byte_images && usual != NormalizeOptions())
    reject("--byte-images normalises with ImageNet's mean and deviation, but --mean, --std or the weights give others");
  return usual;
}

CrossEntropyOptions loss_of(const Arguments& arguments, const Data& data, int64_t classes) {
  CrossEntropyOptions loss{.label_smoothing = arguments.label_smoothing};
  if (loss.label_smoothing == 1) reject("--label-smoothing 1 erases the labels, which leaves nothing to learn");
  if (arguments.class_weights.empty()) return loss;
  if (to_lower(arguments.class_weights) != "balanced") {
    for (const std::string& weight : split_at_commas(arguments.class_weights))
      loss.class_weights.push_back(static_cast<float>(parse_number("--class-weights", weight)));
    if (std::ranges::count(loss.class_weights, 0.0F) == std::ssize(loss.class_weights))
      reject("--class-weights are all 0, which leaves nothing to learn");
    return loss;
  }
  std::vector<int64_t> counts = data.train ? data.train->class_counts() : std::vector<int64_t>();
  if (counts.empty()) reject("--class-weights balanced needs data that counts its classes, such as a folder");
  counts.resize(classes);
  const double even_count = std::accumulate(counts.begin(), counts.end(), 0.0) / static_cast<double>(classes);
  for (const int64_t count : counts)
    loss.class_weights.push_back(count > 0 ? static_cast<float>(even_count / static_cast<double>(count)) : 1);
  return loss;
}

std::map<std::string, std::string> prefixes_of(const Arguments& arguments) {
  std::map<std::string, std::string> prefixes;
  if (arguments.weights.empty() && arguments.typed.contains("--load")) reject("--load needs --weights");
  if (arguments.weights.empty()) return prefixes;
  for (const std::string& pair : arguments.load) {
    const size_t sign = pair.find('=');
    const std::string theirs = sign == std::string::npos ? pair : pair.substr(sign + 1);
    if (const auto [known, fresh] = prefixes.emplace(pair.substr(0, sign), theirs); known->second != theirs)
      reject("--load gives '{}' both '{}' and '{}'", known->first, known->second, theirs);
  }
  return prefixes;
}

}  // namespace snug::cli
