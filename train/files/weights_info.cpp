#include "snug/runtime/ir/limits.h"
#include "snug/train/files/json_input.h"
#include "snug/train/files/weights.h"

namespace snug {

NLOHMANN_JSON_SERIALIZE_ENUM(Resize, {{Resize::crop, "crop"}, {Resize::whole, "whole"}, {Resize::pad, "pad"}})

namespace {

using Json = nlohmann::json;

constexpr const char* kInfoKey = "snug";

Size2 size_from_json(const Json& size) {
  return {whole_number(size.at(0), kMostElements), whole_number(size.at(1), kMostElements)};
}

// The library reads a name that it does not know as the first.
Resize resize_from_json(const Json& name) {
  if (Json(name.get<Resize>()) != name) throw JsonLimit("its way to resize is not crop, whole or pad");
  return name;
}

void read_split(const Json& fields, WeightsInfo& info) {
  ValSplit& split = info.split.emplace();
  split.share = fields.at("share");
  if (split.share == 0) return;
  split.seed = fields.at("seed").get_ref<const uint64_t&>();
  for (const Json& cut : fields.at("cuts")) split.cuts.push_back(cut.get_ref<const uint64_t&>());
  for (const Json& file : fields.at("trained_on"))
    info.trained_on[file.at(0).get_ref<const uint64_t&>()] = whole_number(file.at(1), UINT32_MAX);
}

}  // namespace

std::vector<Size2> WeightsInfo::sizes() const {
  std::vector<Size2> all = other_sizes;
  all.insert(all.begin(), size);
  return all;
}

Metadata to_metadata(const WeightsInfo& info) {
  Json fields{{"model", text_to_json(info.model)},
              {"size", {info.size.height, info.size.width}},
              {"classes", Json::array()},
              {"resize", info.resize}};
  for (const std::string& name : info.class_names) fields["classes"].push_back(text_to_json(name));
  for (const Size2 size : info.other_sizes) fields["other_sizes"].push_back({size.height, size.width});
  if (info.normalization != NormalizeOptions())
    fields.update({{"mean", info.normalization.mean}, {"std", info.normalization.deviation}});
  if (info.raw_inputs) fields["raw_inputs"] = true;
  if (info.split) fields["split"]["share"] = info.split->share;
  if (info.split && info.split->share > 0)
    fields["split"].update({{"seed", info.split->seed}, {"cuts", info.split->cuts}, {"trained_on", info.trained_on}});
  if (info.lora_alpha > 0)
    fields["lora"] = {{"alpha", info.lora_alpha}, {"base", text_to_json(info.base)}, {"checksum", info.base_checksum}};
  if (info.lora_alpha > 0 && info.base_in_nf4) fields["lora"]["nf4"] = true;
  return {{kInfoKey, dump_within_limits(fields, "the class names")}};
}

WeightsInfo read_weights_info(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  if (!file.metadata().contains(kInfoKey)) return {};
  const std::string complaint = fmt::format("'{}' is damaged: its metadata does not describe a model", file.name());
  return read_json(file.metadata().at(kInfoKey), complaint, [](const Json& fields) {
    WeightsInfo info{.model = text_from_json(fields.at("model")),
                     .size = size_from_json(fields.at("size")),
                     .resize = resize_from_json(fields.at("resize")),
                     .raw_inputs = fields.value("raw_inputs", false)};
    for (const Json& name : fields.at("classes")) info.class_names.push_back(text_from_json(name));
    for (const Json& size : fields.value("other_sizes", Json::array()))
      info.other_sizes.push_back(size_from_json(size));
    if (fields.contains("mean")) info.normalization = {fields["mean"], fields.at("std")};
    if (fields.contains("split")) read_split(fields["split"], info);
    if (fields.contains("lora")) {
      info.lora_alpha = fields["lora"].at("alpha");
      info.base = text_from_json(fields["lora"].at("base"));
      info.base_checksum = whole_number(fields["lora"].at("checksum"), UINT32_MAX);
      info.base_in_nf4 = fields["lora"].value("nf4", false);
    }
    return info;
  });
}

}  // namespace snug
