#include <algorithm>

#include "snug/runtime/ir/limits.h"
#include "snug/train/files/json_input.h"
#include "snug/train/files/weights.h"

namespace snug {

NLOHMANN_JSON_SERIALIZE_ENUM(Resize, {{Resize::crop, "crop"}, {Resize::whole, "whole"}, {Resize::pad, "pad"}})

namespace {

using Json = nlohmann::json;

constexpr const char* kInfoKey = "snug";

// JSON's strings hold only UTF-8, and a folder's name need not be.
Json name_to_json(const std::string& name) try {
  return Json::parse(Json(name).dump());
} catch (const Json::type_error&) {
  return std::vector<uint8_t>(name.begin(), name.end());
}

Size2 size_from_json(const Json& size) {
  return {whole_number(size.at(0), kMostElements), whole_number(size.at(1), kMostElements)};
}

// The library reads a name that it does not know as the first.
Resize resize_from_json(const Json& name) {
  if (Json(name.get<Resize>()) != name) throw JsonLimit("its way to resize is not crop, whole or pad");
  return name;
}

std::string name_from_json(const Json& name) {
  if (name.is_string()) return name;
  std::string bytes;
  for (const Json& byte : name) bytes += static_cast<char>(whole_number(byte, UINT8_MAX));
  return bytes;
}

}  // namespace

std::vector<Size2> WeightsInfo::sizes() const {
  std::vector<Size2> all = other_sizes;
  all.insert(all.begin(), size);
  return all;
}

Metadata to_metadata(const WeightsInfo& info) {
  Json classes = Json::array();
  for (const std::string& name : info.class_names) classes.push_back(name_to_json(name));
  Json fields{{"model", info.model},
              {"size", {info.size.height, info.size.width}},
              {"classes", classes},
              {"resize", info.resize}};
  for (const Size2 size : info.other_sizes) fields["other_sizes"].push_back({size.height, size.width});
  return {{kInfoKey, fields.dump(-1, ' ', false, Json::error_handler_t::replace)}};
}

WeightsInfo read_weights_info(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  if (!file.metadata().contains(kInfoKey)) return {};
  const std::string complaint = fmt::format("'{}' is damaged: its metadata does not describe a model", file.name());
  return read_json(file.metadata().at(kInfoKey), complaint, [](const Json& fields) {
    WeightsInfo info{fields.at("model"), size_from_json(fields.at("size")), {}, resize_from_json(fields.at("resize"))};
    for (const Json& name : fields.at("classes")) info.class_names.push_back(name_from_json(name));
    for (const Json& size : fields.value("other_sizes", Json::array()))
      info.other_sizes.push_back(size_from_json(size));
    return info;
  });
}

int64_t classes_in_weights(const std::filesystem::path& path, const Model& model) {
  const SafetensorsFile file(path);
  Graph graph;
  model(graph.root());
  const auto last = std::find_if(graph.states().rbegin(), graph.states().rend(),
                                 [](const State& state) { return state.role == Role::parameter; });
  const auto head = last == graph.states().rend() ? file.entries().end() : file.entries().find(last->name);
  return head == file.entries().end() || head->second.shape.empty() ? 0 : head->second.shape[0];
}

}  // namespace snug
