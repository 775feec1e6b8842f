#include "snug/cli/checkpoints.h"

#include <algorithm>
#include <array>

#include "snug/cli/exported.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/token_file.h"
#include "snug/train/files/adapters.h"
#include "snug/train/files/weights_info.h"

namespace snug::cli {
namespace {

bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool has_config(const std::string& folder) {
  return !folder.empty() && is_there(std::filesystem::path(folder) / "config.json");
}

// Also in a form that cannot be read, which must not pass for a wish to start from random ones.
bool holds_weights(const std::filesystem::path& folder, bool only_plans) {
  return std::ranges::any_of(std::filesystem::directory_iterator(folder), [&](const auto& entry) {
    const std::string name = entry.path().filename();
    if (name.starts_with("model") && name.ends_with(".safetensors")) return true;
    return !only_plans && (name == kShardIndex || name.starts_with("pytorch_model") ||
                           name.starts_with("consolidated") || name.ends_with(".gguf"));
  });
}

void adopt_adapters(Arguments& a) {
  if (a.weights.empty() && !has_config(a.model) && !a.model.empty() &&
      is_there(std::filesystem::path(a.model) / kAdapterConfig))
    a.weights = std::exchange(a.model, "");
  if (!a.weights.empty() && holds_adapters(SafetensorsFile(a.weights))) a.adapter = std::exchange(a.weights, "");
  const bool resumes = a.resumed && a.resumed->info.lora_alpha > 0;
  if (!resumes && a.adapter.empty()) return;
  const SavedAdapters saved = read_adapters(resumes ? a.state : a.adapter);
  if (a.lora.rank == 0) a.lora.rank = saved.lora.rank;
  if (a.lora.alpha == 0) a.lora.alpha = saved.lora.alpha;
  if (a.lora.targets.empty()) a.lora.targets = saved.lora.targets;
  if (a.typed.contains("--train-head") && a.lora.trains_head != saved.lora.trains_head) {
    reject("--train-head does not apply to the adapters in '{}', which were trained {} the head",
           resumes ? a.state : a.adapter, saved.lora.trains_head ? "with" : "without");
  }
  a.lora.trains_head = saved.lora.trains_head;
  if (saved.base_in_nf4 && !a.given.contains("--quantize")) a.frozen = Frozen::nf4;
  if (!a.weights.empty() || (has_config(a.model) && !(resumes && is_there(saved.base)))) return;
  if (!saved.base.empty() && !is_there(saved.base)) {
    reject("the adapters in '{}' lie on '{}', which is no file or folder here; name a decoder's folder with --model",
           resumes ? a.state : a.adapter, saved.base);
  }
  a.weights = saved.base;
}

// Versions of transformers differ on which of the two they would use.
void check_tied(const SafetensorsFile& file) {
  const auto head = file.entries().find("lm_head.weight");
  const auto table = file.entries().find("model.embed_tokens.weight");
  if (head == file.entries().end() || table == file.entries().end()) return;
  std::array<std::vector<float>, 2> starts;
  for (const bool of_head : {false, true}) {
    const SafetensorsFile::Entry& entry = (of_head ? head : table)->second;
    std::vector<float>& values = starts.at(of_head ? 1 : 0);
    values.resize(std::min<int64_t>(element_count(entry.shape), 1 << 16));
    file.read(entry, 0, std::ssize(values), values.data(), DType::f32);
  }
  if (starts[0] != starts[1])
    reject("'{}' has a head that differs from its embedding, but tie_word_embeddings is true; set it to false",
           file.name());
}

void adopt_decoder(Arguments& a, bool only_plans) {
  constexpr int64_t kBatch = 8;
  a.model = std::filesystem::canonical(a.model);
  a.decoder = models::read_decoder_config(a.model);
  if (a.classes.value_or(a.decoder->vocabulary) != a.decoder->vocabulary)
    reject("--classes does not apply to a decoder, whose config.json sets its vocabulary");
  if (a.typed.contains("--tile")) reject("--tile does not apply to a decoder, which the planner cuts along its tokens");
  const bool state_has_them = a.resumed && a.lora.rank == 0;
  if (a.weights.empty() && !state_has_them && holds_weights(a.model, only_plans)) a.weights = a.model;
  if (a.decoder->tied && !a.weights.empty()) check_tied(SafetensorsFile(a.weights));
  if (!a.given.contains("--batch")) a.batch = kBatch;
  a.known.models.push_back({.name = a.model, .make = decoder_for(a, {}), .takes_tokens = true, .fine_tuning_lr = 2e-5});
}

}  // namespace

void resolve_checkpoints(Arguments& a, bool only_plans) {
  adopt_adapters(a);
  const std::string& saved = a.adapter.empty() ? a.weights : a.adapter;
  if (a.model.empty() && has_config(a.weights)) a.model = a.weights;
  if (a.model.empty() && !saved.empty()) a.model = read_weights_info(saved).model;
  const bool is_named = a.model.empty() || std::ranges::count(a.known.models, a.model, &NamedModel::name) > 0;
  if (std::error_code ignored; !is_named && std::filesystem::is_directory(a.model, ignored))
    adopt_decoder(a, only_plans);
  if (!is_named && !a.decoder && names_exported_model(a.model)) adopt_exported(a);
  // The head of a built-in model is made for the data's classes.
  if (is_named && a.adapter.empty() && !a.resumed) a.lora.trains_head = true;
  for (const char* option : {"--lora-alpha", "--lora-targets", "--train-head", "--merge"}) {
    if (a.lora.rank == 0 && a.typed.contains(option)) reject("{} needs --lora", option);
  }
  if (a.lora.rank > 0 && !a.freeze.empty())
    reject("--freeze does not apply with adapters; --lora-targets chooses the layers");
}

std::function<Model(const ModelSettings&)> decoder_for(const Arguments& arguments, const Data& data) {
  return [options = arguments.decoder.value_or(models::DecoderOptions()),
          layout = token_layout(data)](const ModelSettings& settings) {
    models::DecoderOptions own = options;
    own.tokens = settings.size.width;
    own.packed = layout.packed;
    own.masked = layout.masked;
    own.loss = settings.loss;
    return models::decoder(own);
  };
}

}  // namespace snug::cli
