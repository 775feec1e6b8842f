#include "snug/train/data/boxes/coco_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <set>

#include "snug/runtime/text.h"
#include "snug/train/files/json_input.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

std::string text_at(const Json& entry, const char* key) {
  const auto value = entry.find(key);
  if (value == entry.end() || value->is_null()) return "";
  if (value->is_number_float()) return fmt::format("{}", value->get<double>());  // 7.0 is 7
  return value->is_string() ? value->get<std::string>() : value->dump();
}

// NaN for what is no number, even as text.
float number_in(const Json& value) {
  double number = value.is_number() ? value.get<double>() : NAN;
  if (const auto* text = value.get_ptr<const std::string*>()) {
    if (std::from_chars(text->data(), text->data() + text->size(), number).ptr != text->data() + text->size())
      return NAN;
  }
  return std::abs(number) < 1e9 ? static_cast<float>(number) : NAN;
}

int64_t side_at(const Json& entry, const char* key) {
  const float side = number_in(entry.value(key, Json()));
  return side > 0 ? std::lround(side) : 0;
}

CocoFile::Annotation annotation_from(const Json& entry) {
  const std::string crowd = text_at(entry, "iscrowd");
  CocoFile::Annotation annotation{text_at(entry, "id"), text_at(entry, "image_id"), text_at(entry, "category_id"),
                                  std::nullopt, crowd == "1" || crowd == "true"};
  const Json box = entry.value("bbox", Json());
  if (!box.is_array() || box.size() != 4) return annotation;
  std::array<float, 4> numbers{};
  std::transform(box.begin(), box.end(), numbers.begin(), number_in);
  if (std::ranges::none_of(numbers, [](float number) { return std::isnan(number); })) annotation.box = numbers;
  return annotation;
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> paths(fs::directory_iterator(folder, error), {});
  std::erase_if(paths, [](const fs::path& path) { return path.filename().native().starts_with('.'); });
  std::ranges::sort(paths);
  return paths;
}

// By the names that COCO itself, CVAT, Roboflow, Label Studio, FiftyOne and labelme give them, or by lying in
// "annotations".
std::vector<fs::path> annotation_files(const fs::path& folder) {
  static const std::set<std::string> usual{"_annotations.coco", "result", "labels", "annotations", "coco"};
  std::vector<fs::path> files;
  std::vector<fs::path> others;
  for (const fs::path& path : entries_of(folder)) {
    const std::string stem = to_lower(path.stem().string());
    if (to_lower(path.extension().string()) != ".json") continue;
    if (stem.starts_with("instances") || usual.contains(stem)) files.push_back(path);
    if (to_lower(folder.filename().string()) == "annotations") others.push_back(path);
  }
  // Other kinds of data have files of such names too.
  const auto is_other = [](const fs::path& path) {
    if (to_lower(path.stem().string()).starts_with("instances")) return false;
    std::string start(1 << 16, 0);
    std::ifstream(path).read(start.data(), std::ssize(start));
    return start.find("\"file_name\"") == std::string::npos && start.find("\"category_id\"") == std::string::npos;
  };
  if (files.empty()) files = others;
  std::erase_if(files, is_other);
  return files;
}

}  // namespace

CocoFile::CocoFile(const fs::path& path) {
  constexpr int kDeepest = 32;
  std::ifstream stream(path);
  if (!stream) reject("cannot read '{}'", path.string());
  std::string list;
  const auto take = [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth > kDeepest) reject("'{}' nests more than {} deep", path.string(), kDeepest);
    if (event == Json::parse_event_t::key && depth == 1) list = value.get<std::string>();
    if (event == Json::parse_event_t::key && depth == 3) return value != "segmentation" && value != "keypoints";
    if (event != Json::parse_event_t::object_end || depth != 2) return true;
    if (list == "images")
      images.push_back(
          {text_at(value, "id"), text_at(value, "file_name"), {side_at(value, "height"), side_at(value, "width")}});
    if (list == "categories") categories.push_back({text_at(value, "id"), text_at(value, "name")});
    if (list == "annotations") annotations.push_back(annotation_from(value));
    return false;
  };
  try {
    const Json rest = Json::parse(stream, take);
  } catch (const Json::exception& error) {
    reject("'{}' is not JSON: {}", path.string(), std::string_view(error.what()).substr(0, 200));
  }
  if (images.empty() || categories.empty())
    reject("'{}' lists no '{}', which a COCO file must", path.string(), images.empty() ? "images" : "categories");
  std::ranges::stable_sort(categories, {},
                           [](const Category& category) { return std::pair(category.id.size(), category.id); });
}

CocoLayout::CocoLayout(const fs::path& folder) {
  std::vector<fs::path> files = annotation_files(folder);
  for (const fs::path& inner : entries_of(folder)) {
    const std::string name = to_lower(inner.filename().string());
    if (name == "annotations" || name.starts_with("train") || name.starts_with("val") || name.starts_with("test"))
      std::ranges::copy(annotation_files(inner), std::back_inserter(files));
  }
  for (const fs::path& file : files) {
    const std::string name = to_lower(file.lexically_relative(folder).string());
    const auto says = [&](const char* word) { return name.find(word) != std::string::npos; };
    fs::path& part = says("train") ? train : says("val") ? validation : says("test") ? test : train;
    if (!part.empty()) {
      reject("'{}' and '{}' both hold boxes for the same part of the data; move one away", part.string(),
             file.string());
    }
    part = file;
  }
}

}  // namespace snug
