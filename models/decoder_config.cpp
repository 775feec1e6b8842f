#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>

#include "snug/models/decoder.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/error.h"

namespace snug::models {
namespace {

using Json = nlohmann::json;

// An object of config.json, in which null means what leaving the key out does.
class Settings {
 public:
  Settings(const Json& fields, std::string file) : fields_(fields), file_(std::move(file)) {}

  bool lists(const char* key) const { return fields_.contains(key); }
  bool has(const char* key) const { return lists(key) && !fields_[key].is_null(); }
  const Json& operator[](const char* key) const { return fields_[key]; }

  int64_t count(const char* key, std::optional<int64_t> usual = {}, int64_t least = 1, int64_t most = 1 << 24) const {
    if (!has(key) && usual) return *usual;
    if (!has(key) || !fields_[key].is_number_integer() || fields_[key] < least || fields_[key] > most)
      refuse(key, fmt::format("it must be a whole number from {} to {}", least, most));
    return fields_[key];
  }
  double number(const char* key, std::optional<double> usual = {}, bool may_be_zero = false) const {
    if (!has(key) && usual) return *usual;
    if (!has(key) || !fields_[key].is_number() || fields_[key] < 0 || (fields_[key] == 0 && !may_be_zero))
      refuse(key, "it must be a positive number");
    return fields_[key];
  }
  bool flag(const char* key, bool usual = false) const {
    if (has(key) && !fields_[key].is_boolean()) refuse(key, "it must be true or false");
    return has(key) ? fields_[key].get<bool>() : usual;
  }
  std::string word(const char* key, const std::string& usual) const {
    if (has(key) && !fields_[key].is_string()) refuse(key, "it must be a name");
    return has(key) ? fields_[key].get<std::string>() : usual;
  }
  Settings part(const char* key) const {
    static const Json none = Json::object();
    if (has(key) && !fields_[key].is_object()) refuse(key, "it must be a table");
    return {has(key) ? fields_[key] : none, file_};
  }

  [[noreturn]] void refuse(const char* key, const std::string& reason) const {
    throw InputError(
        fmt::format("'{}': {} is {:.80}, but {}", file_, key, lists(key) ? fields_[key].dump() : "missing", reason));
  }

 private:
  const Json& fields_;
  std::string file_;
};

Json parse_config(const std::filesystem::path& path) {
  constexpr uintmax_t kLargest = 1 << 20;
  constexpr int kDeepest = 32;
  std::error_code unreadable;
  const uintmax_t bytes = std::filesystem::file_size(path, unreadable);
  if (unreadable) throw InputError(fmt::format("cannot read '{}': {}", path.string(), unreadable.message()));
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) { return depth < kDeepest; };
  Json fields = bytes > kLargest ? Json() : Json::parse(std::ifstream(path), shallow, false);
  if (!fields.is_object()) throw InputError(fmt::format("'{}' is not a JSON table of up to 1 MiB", path.string()));
  return fields;
}

void check_kind(const Settings& config, const std::string& family) {
  if (family != "llama" && family != "mistral" && family != "qwen2" && family != "qwen3")
    config.refuse("model_type",
                  "a folder must hold llama, mistral, qwen2 or qwen3; python -m snug exports other models");
  if (config.has("architectures") && config["architectures"].dump().find("ForCausalLM") == std::string::npos)
    config.refuse("architectures", "a folder must hold a ...ForCausalLM; python -m snug exports other models");
  if (config.has("quantization_config"))
    config.refuse("quantization_config", "the weights must be floats; --quantize nf4 quantises those while loading");
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "a decoder sees only the tokens before");
  if (config.has("per_layer_config")) config.refuse("per_layer_config", "the layers must be alike");
}

void read_yarn(const Settings& rope, RotaryOptions& rotary) {
  if (!rope.flag("truncate", true)) rope.refuse("truncate", "snug has only YaRN's truncated ramp");
  rotary.scaling = RotaryOptions::Scaling::yarn;
  rotary.slow_turns = rope.number("beta_slow", 1);
  rotary.fast_turns = rope.number("beta_fast", 32);
  const auto amplitude = [&](double strength) { return 1 + 0.1 * strength * std::log(std::max(1., rotary.factor)); };
  const double over = rope.number("mscale", 0, true);
  const double under = rope.number("mscale_all_dim", 0, true);
  rotary.amplitude =
      rope.number("attention_factor", over * under > 0 ? amplitude(over) / amplitude(under) : amplitude(1));
}

// Newer files have all of it in rope_parameters.
RotaryOptions read_rotary(const Settings& config, int64_t longest) {
  const char* key = config.has("rope_scaling") && !config["rope_scaling"].empty() ? "rope_scaling" : "rope_parameters";
  const Settings rope = config.part(key);
  if (rope.has("full_attention") || rope.has("sliding_attention")) config.refuse(key, "all layers must share one");
  for (const Settings& place : {config, rope}) {
    if (place.number("partial_rotary_factor", 1) != 1) place.refuse("partial_rotary_factor", "whole heads must turn");
  }
  RotaryOptions rotary{.theta = rope.number("rope_theta", config.number("rope_theta", 10000))};
  const char* kind_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string kind = rope.word(kind_key, "default");
  if (kind == "default") return rotary;
  if (kind != "linear" && kind != "llama3" && kind != "yarn")
    rope.refuse(kind_key, "snug scales rotary positions only as default, linear, llama3 or yarn");
  rotary.factor = rope.number("factor");
  rotary.first_tokens =
      config.count("original_max_position_embeddings", rope.count("original_max_position_embeddings", longest));
  if (kind == "yarn") read_yarn(rope, rotary);
  if (kind != "llama3") return rotary;
  rotary.scaling = RotaryOptions::Scaling::llama3;
  rotary.slow_turns = rope.number("low_freq_factor");
  rotary.fast_turns = rope.number("high_freq_factor");
  if (rotary.fast_turns < rotary.slow_turns) rope.refuse("high_freq_factor", "it must be at least low_freq_factor");
  return rotary;
}

std::vector<int64_t> read_windows(const Settings& config, const std::string& family, int layers) {
  const bool mistral = family == "mistral";
  const bool slides = mistral || (family != "llama" && config.flag("use_sliding_window"));
  const int64_t window = !slides ? 0 : config.count("sliding_window", config.lists("sliding_window") ? 0 : 4096);
  std::vector<int64_t> windows(layers, window);
  if (!config.has("layer_types")) {
    std::fill_n(windows.begin(), mistral ? 0 : std::min<int64_t>(layers, config.count("max_window_layers", 28, 0)), 0);
    return windows;
  }
  const Json& types = config["layer_types"];
  if (!types.is_array() || std::ssize(types) != layers) config.refuse("layer_types", "it must list each layer");
  for (int layer = 0; layer < layers; ++layer) {
    if (types[layer] == "full_attention") {
      windows[layer] = 0;
    } else if (types[layer] != "sliding_attention" || window == 0) {
      config.refuse("layer_types", "each must be full_attention, or with a window sliding_attention");
    }
  }
  return windows;
}

auto read_activation(const Settings& config) {
  const std::map<std::string, Value (*)(Value)> known{{"silu", silu},          {"swish", silu},
                                                      {"relu", relu},          {"gelu", gelu},
                                                      {"gelu_new", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh}};
  const auto found = known.find(config.word("hidden_act", "silu"));
  if (found == known.end()) config.refuse("hidden_act", "snug has silu, relu, gelu, gelu_new and gelu_pytorch_tanh");
  return found->second;
}

}  // namespace

// A key that is left out has the default of that family's class in transformers.
DecoderOptions read_decoder_config(const std::filesystem::path& folder) {
  const Json fields = parse_config(folder / "config.json");
  const Settings config(fields, folder / "config.json");
  const std::string family = config.word("model_type", "");
  check_kind(config, family);
  const bool llama = family == "llama";
  const bool mistral = family == "mistral";
  const bool qwen3 = family == "qwen3";

  DecoderOptions options{.tokens = config.count("max_position_embeddings",
                                                llama     ? 2048
                                                : mistral ? 131072
                                                          : 32768,
                                                1, INT32_MAX),
                         .vocabulary = config.count("vocab_size"),
                         .layers = static_cast<int>(config.count("num_hidden_layers", {}, 1, 1024)),
                         .features = config.count("hidden_size"),
                         .mlp_features = config.count("intermediate_size"),
                         .heads = config.count("num_attention_heads")};
  const bool all_heads = llama || config.lists("num_key_value_heads");
  options.key_heads = config.count("num_key_value_heads", all_heads ? options.heads : mistral ? 8 : 32);
  if (options.heads % options.key_heads != 0)
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  options.head_features = config.count("head_dim", qwen3 ? 128 : 0);
  options.rotary = read_rotary(config, options.tokens);
  options.windows = read_windows(config, family, options.layers);
  options.activation = read_activation(config);
  options.epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  options.tied = config.flag("tie_word_embeddings");
  options.output_bias = (llama || qwen3) && config.flag("attention_bias");
  options.qkv_bias = options.output_bias || family == "qwen2";
  options.mlp_bias = llama && config.flag("mlp_bias");
  options.head_norms = qwen3;
  options.attention_dropout = static_cast<float>(config.number("attention_dropout", 0, true));
  if (config.has("pad_token_id")) {
    const int64_t padding = config.count("pad_token_id", {}, -options.vocabulary, options.vocabulary - 1);
    options.padding = (padding + options.vocabulary) % options.vocabulary;
  }
  options.deviation = static_cast<float>(config.number("initializer_range", 0.02, true));
  return options;
}

}  // namespace snug::models
