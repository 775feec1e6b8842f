#include "snug/train/files/adapters.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/text.h"
#include "snug/train/files/json_input.h"
#include "snug/train/files/weights.h"

namespace snug {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kDown = ".lora_A.weight";
constexpr std::string_view kUp = ".lora_B.weight";

std::string without_ending(const std::string& name, std::string_view ending) {
  return name.substr(0, name.size() - ending.size());
}

// A state's names have none.
std::string scope_in(const SafetensorsFile& file) {
  const auto first = file.entries().lower_bound(kPeftScope);
  return first != file.entries().end() && first->first.starts_with(kPeftScope) ? kPeftScope : "";
}

// Variants with tensors of their own, such as DoRA, would also be found by those.
void read_peft_config(const std::filesystem::path& path, SavedAdapters& saved) {
  read_json_file(path, "it does not describe LoRA adapters", [&](const Json& config) {
    const auto refuse = [&](const char* key) {
      reject("'{}': {} is {:.80}, but snug has only plain LoRA", path.string(), key, config[key].dump());
    };
    if (config.at("peft_type") != "LORA") refuse("peft_type");
    for (const char* key : {"use_dora", "use_qalora", "lora_bias", "rank_pattern", "alpha_pattern", "layer_replication",
                            "alora_invocation_tokens", "target_parameters"}) {
      if (config.contains(key) && !config[key].empty() && config[key] != false) refuse(key);
    }
    // These take a part out of the base, which the adapters then need.
    const std::string start = config.value("init_lora_weights", Json()).dump();
    for (const char* method : {"pissa", "olora", "corda", "loftq", "lora_ga"}) {
      if (to_lower(start).find(method) != std::string::npos) refuse("init_lora_weights");
    }
    saved.lora.alpha = config.value("lora_alpha", 8.0);
    if (config.value("use_rslora", false)) saved.lora.alpha *= std::sqrt(saved.lora.rank);
    if (const Json base = config.value("base_model_name_or_path", Json()); base.is_string()) saved.base = base;
  });
}

// Adds each adapter to its layer's weight.
class Merger {
 public:
  Merger(const PlanImpl& plan, const StoredSlots* stored) : plan_(plan), stored_(stored) {}

  void operator()(const Slot& weight, int64_t first, std::span<float> values) {
    const std::string layer = weight.name.substr(0, weight.name.rfind('.'));
    const Slot* down = plan_.step.find(Role::parameter, layer + std::string(kDown));
    if (!down || !weight.name.ends_with(".weight")) return;
    if (first == 0) {
      const Slot& up = *plan_.step.find(Role::parameter, layer + std::string(kUp));
      left_ = read(weight.inputs_first ? *down : up, weight.inputs_first);
      right_ = read(weight.inputs_first ? up : *down, weight.inputs_first);
    }
    const Lora& lora = plan_.request.options.lora;
    const int64_t columns = weight.type.shape[1];
    cpu::parallel_for(std::ssize(values) / columns, 4, [&](int64_t begin, int64_t rows) {
      std::vector<float> change;
      for (int64_t row = begin; row < begin + rows; ++row) {
        change.assign(columns, 0);
        for (int64_t k = 0; k < lora.rank; ++k) {
          const float factor = left_[(first / columns + row) * lora.rank + k];
#pragma omp simd
          for (int64_t i = 0; i < columns; ++i) change[i] += factor * right_[k * columns + i];
        }
        for (int64_t i = 0; i < columns; ++i) values[row * columns + i] += static_cast<float>(lora.scale()) * change[i];
      }
    });
  }

 private:
  std::vector<float> read(const Slot& slot, bool transposed) const {
    std::vector<float> values(slot.type.elements());
    stored_->file->read(stored_->file->entries().at(stored_->prefix + slot.name), 0, std::ssize(values), values.data(),
                        DType::f32);
    if (!transposed) return values;
    std::vector<float> turned(values.size());
    const int64_t columns = slot.type.shape[1];
    for (int64_t i = 0; i < std::ssize(values); ++i) turned[i % columns * slot.type.shape[0] + i / columns] = values[i];
    return turned;
  }

  const PlanImpl& plan_;
  const StoredSlots* stored_;
  std::vector<float> left_;   // [rows, rank]
  std::vector<float> right_;  // [rank, columns]
};

}  // namespace

bool has_adapters(const StepPlan& plan) { return std::ranges::count(plan.slots, Tuning::adapter, &Slot::tuning) > 0; }

bool holds_adapters(const SafetensorsFile& file) {
  return std::ranges::any_of(file.entries(), [](const auto& named) { return named.first.ends_with(kDown); });
}

NamedSlots match_adapters(const SafetensorsFile& file, const StepPlan& plan) {
  if (!has_adapters(plan)) reject("'{}' is given as adapters, but the plan has none", file.name());
  NamedSlots slots = weight_slots(plan, scope_in(file));
  Mismatch mismatch(file, slots);
  std::erase_if(mismatch.unexpected, [](const std::string& name) { return name.starts_with(kStatePrefix); });
  if (const std::string faults = mismatch.describe(file); !faults.empty())
    reject("the adapters in '{}' do not fit the model{}", file.name(), faults);
  return slots;
}

SavedAdapters read_adapters(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  const WeightsInfo info = read_weights_info(path);
  SavedAdapters saved{{.alpha = info.lora_alpha}, info.base, info.base_in_nf4};
  const size_t scope = scope_in(file).size();
  for (const auto& [name, entry] : file.entries()) {
    if (name.starts_with(kStatePrefix) || name.ends_with(kUp)) continue;
    if (!name.ends_with(kDown) || entry.shape.size() != 2 || name.size() < scope + kDown.size()) {
      saved.lora.trains_head = true;
      continue;
    }
    saved.lora.rank = entry.shape[0];
    saved.lora.targets.push_back(without_ending(name, kDown).substr(scope));
  }
  // A run that was killed has not written that file yet.
  const bool is_folder = std::filesystem::is_directory(path);
  const std::filesystem::path config = (is_folder ? path : path.parent_path()) / kAdapterConfig;
  if (info.lora_alpha == 0 || (is_folder && std::filesystem::exists(config))) read_peft_config(config, saved);
  if (saved.lora.rank < 1 || !(saved.lora.alpha > 0))
    reject("'{}' has adapters of rank {} and alpha {}", file.name(), saved.lora.rank, saved.lora.alpha);
  return saved;
}

std::string adapter_config(const PlanImpl& plan, const std::string& base, bool is_decoder) {
  const Lora& lora = plan.request.options.lora;
  std::vector<std::string> adapted;
  std::set<std::string> head;
  for (const auto& [name, slot] : weight_slots(plan.step)) {
    if (name.ends_with(kDown)) adapted.push_back(without_ending(name, kDown));
    if (slot->tuning == Tuning::plain) head.insert(name.substr(0, name.rfind('.')));
  }
  // Other readers look for names such as "q_proj", so those stand for the layers unless they would name more.
  std::set<std::string> endings;
  for (const std::string& layer : adapted) endings.insert(layer.substr(layer.rfind('.') + 1));
  const auto is_named_wrongly = [&](const Slot* slot) {
    const std::string layer = slot->name.substr(0, slot->name.rfind('.'));
    return endings.contains(layer.substr(layer.rfind('.') + 1)) && std::ranges::count(adapted, layer) == 0;
  };
  const bool is_short = is_decoder && std::ranges::none_of(plan.step.slots_of(Role::parameter), is_named_wrongly);
  const double alpha = lora.scale() * static_cast<double>(lora.rank);
  const Json config{{"peft_type", "LORA"},
                    {"task_type", is_decoder ? Json("CAUSAL_LM") : Json()},
                    {"base_model_name_or_path", base.empty() ? Json() : Json(as_utf8(base))},
                    {"r", lora.rank},
                    {"lora_alpha", alpha == std::round(alpha) ? Json(std::llround(alpha)) : Json(alpha)},
                    {"lora_dropout", 0.0},
                    {"bias", "none"},
                    {"fan_in_fan_out", std::ranges::any_of(plan.step.slots, &Slot::inputs_first)},
                    {"target_modules", is_short ? Json(endings) : Json(adapted)},
                    {"modules_to_save", head.empty() ? Json() : Json(head)},
                    {"inference_mode", true}};
  return config.dump(2) + '\n';
}

uint32_t checksum_of_base(const StepPlan& plan, const std::optional<SafetensorsFile>& file, const NamedSlots& given,
                          uint64_t seed) {
  uint32_t checksum = 0;
  const auto add = [&](const void* bytes, size_t count) {
    checksum = crc32_z(checksum, static_cast<const Bytef*>(bytes), count);
  };
  std::vector<const Slot*> slots = plan.slots_of(Role::parameter);
  std::ranges::sort(slots, {}, &Slot::name);  // a plan that only evaluates has another order
  for (const Slot* slot : slots) {
    if (slot->tuning != Tuning::base) continue;
    std::array<float, 256> values{};
    const int64_t count = std::min(std::ssize(values), slot->type.elements());
    if (const auto named = std::ranges::find(given, slot, &NamedSlots::value_type::second);
        file && named != given.end()) {
      file->read(file->entries().at(named->first), 0, count, values.data(), DType::f32);
    } else if (slot->init.open) {
      slot->init.open()(count, values.data());
    } else if (slot->init.kind == Init::Kind::normal || slot->init.kind == Init::Kind::uniform) {
      add(&seed, sizeof(seed));
    }
    add(values.data(), sizeof(values));
  }
  return checksum;
}

void check_base(const std::filesystem::path& adapter, const std::filesystem::path& base, uint32_t checksum) {
  const WeightsInfo info = read_weights_info(adapter);
  std::error_code missing;
  if (std::filesystem::equivalent(info.base, base, missing) && info.base_checksum != checksum) {
    reject("the adapters in '{}' were trained on '{}', whose weights have changed since; put the earlier ones back",
           adapter.string(), info.base);
  }
}

void write_merged(const std::filesystem::path& path, const PlanImpl& plan, const std::filesystem::path& adapter,
                  const Metadata& metadata, const SlotIo& io) {
  StoredSlots stored;
  io.peers.together("saving", [&] {
    if (!io.peers.leads()) return;
    match_adapters(stored.file.emplace(adapter), plan.step);
    stored.prefix = scope_in(*stored.file);
  });
  std::vector<SlotGroup> groups{{.adjust = Merger(plan, &stored)}, {.stored = &stored}};
  for (const auto& named : under_every_name(plan.step, all_weight_slots(plan.step))) {
    if (named.second->tuning != Tuning::adapter)
      groups[named.second->tuning == Tuning::base ? 0 : 1].slots.push_back(named);
  }
  write_slots(path, groups, metadata, io);
}

}  // namespace snug
