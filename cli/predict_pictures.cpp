#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "snug/cli/predict.h"
#include "snug/cli/scoring.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"
#include "snug/train/data/boxes/locations.h"
#include "snug/train/data/class_names.h"
#include "snug/train/data/images/overlay.h"
#include "snug/train/data/loader.h"
#include "snug/train/files/outputs.h"
#include "snug/train/loop/predicted_mask.h"

namespace snug::cli {
namespace {

namespace fs = std::filesystem;

enum class Finding : uint8_t { classes, mask, boxes };

Finding finding_of(const Job& job) {
  Graph graph({.training = false});
  for (const auto& [name, value] : job.model(graph.root()).outputs) {
    if (name == kBoxScores) return Finding::boxes;
    if (name == "logits" && value.shape().size() == 2) return Finding::classes;
    if (name == "logits" && value.shape().size() == 4) return Finding::mask;
  }
  reject("predict needs a model whose output 'logits' is [samples,classes] or a mask, or a detector, and {} is neither",
         job.info.model);
}

fs::path output_for(const Arguments& arguments, const fs::path& picture, const char* ending = ".png") {
  return fs::path(arguments.out) / (picture.stem().string() + ending);
}

constexpr const char* kOverlayEnding = ".overlay.png";

void prepare_folder(const Arguments& arguments, const Job& job) {
  std::map<std::string, std::string> owners;
  std::vector endings{".png"};
  if (arguments.overlay) endings.push_back(kOverlayEnding);
  Paths outputs;
  for (const std::string& file : arguments.files) {
    for (const char* ending : endings) {
      const fs::path& output = outputs.emplace_back(output_for(arguments, file, ending));
      if (const auto [owner, fresh] = owners.emplace(loose_name(output.string()), file); owner->second != file)
        reject("'{}' and '{}' would both be written as '{}'", owner->second, file, output.string());
    }
  }
  spare_inputs(outputs, {arguments.weights}, job.data);
  std::error_code error;
  // The user named only the folder, which may hold masks that were painted by hand.
  for (const fs::path& output : outputs) {
    if (fs::is_regular_file(output, error) && !images::PngWriter::wrote(output))
      reject("cannot write '{}': the picture there is not a prediction; name another folder with --out",
             output.string());
  }
  fs::create_directories(arguments.out, error);
  if (error) reject("--out: cannot make the folder '{}': {}", arguments.out, error.message());
  const AtomicFile writable(outputs[0]);
}

Answer give_mask(const Arguments& arguments, const Job& job, int64_t index, const Array& logits, int64_t sample) {
  using images::PngWriter;
  const std::string& file = arguments.files[index];
  const Size2 size = job.data.train->sample_size(index);
  const bool wide = logits.shape[1] > 256;
  if (logits.shape[1] > 1 << 16) reject("a PNG file cannot hold {} classes", logits.shape[1]);
  Json json{{"file", file}, {"height", size.height}, {"width", size.width}};
  std::optional<PngWriter> mask;
  std::optional<images::Overlay> overlay;
  if (!arguments.out.empty()) {
    json["mask"] = output_for(arguments, file).string();
    mask.emplace(output_for(arguments, file), size, wide ? PngWriter::Kind::wide_classes : PngWriter::Kind::classes);
  }
  if (arguments.overlay) overlay.emplace(file, size);
  std::vector<int64_t> pixels(logits.shape[1]);
  std::vector<uint8_t> row;
  predicted_mask(logits, sample, size, job.images.resize, [&](int64_t y, std::span<const int64_t> classes) {
    row.clear();
    for (const int64_t label : classes) {
      ++pixels[label];
      if (wide) row.push_back(label >> 8);
      row.push_back(label & 0xff);
    }
    if (mask) mask->add_row(row);
    if (overlay) overlay->tint_row(y, classes);
  });
  if (overlay) overlay->save(output_for(arguments, file, kOverlayEnding));
  json["pixels"] = pixels;
  std::vector<std::string> parts;
  for (auto most = std::ranges::max_element(pixels); *most > 0 && std::ssize(parts) < arguments.top;
       most = std::ranges::max_element(pixels)) {
    const double share = static_cast<double>(std::exchange(*most, 0)) / static_cast<double>(size.height * size.width);
    parts.push_back(
        fmt::format("{} on {:.1f}%", class_label(job.info.class_names, most - pixels.begin()), 100 * share));
  }
  return {fmt::to_string(fmt::join(parts, ", ")), std::move(json)};
}

Answer give_boxes(const Arguments& arguments, const Job& job, int64_t index, const std::vector<Box>& boxes) {
  const std::string& file = arguments.files[index];
  const std::vector<std::string>& names = job.info.class_names;
  Answer answer{fmt::format("{} {}", boxes.size(), boxes.size() == 1 ? "box" : "boxes"), {{"file", file}}};
  for (const char* key : {"boxes", "scores", "classes", "labels"}) answer.json[key] = Json::array();
  for (const Box& box : boxes) {
    answer.json["boxes"].push_back({box.x1, box.y1, box.x2, box.y2});
    answer.json["scores"].push_back(box.score);
    answer.json["classes"].push_back(box.label);
    answer.json["labels"].push_back(box.label < std::ssize(names) ? Json(names[box.label]) : Json(box.label));
    answer.text += fmt::format("\n  {:5.1f}%  {} from {:.0f},{:.0f} to {:.0f},{:.0f}", 100 * box.score,
                               class_label(names, box.label), box.x1, box.y1, box.x2, box.y2);
  }
  if (arguments.out.empty()) return answer;
  images::Overlay overlay(file, job.data.train->sample_size(index));
  std::for_each(boxes.rbegin(), boxes.rend(),
                [&](const Box& box) { overlay.draw(box, class_label(names, box.label)); });
  overlay.save(output_for(arguments, file));
  return answer;
}

void check_finding_options(const Arguments& arguments, const Job& job, Finding finding) {
  if (finding == Finding::classes && !arguments.out.empty())
    reject("--out needs a model that gives masks or boxes, and {} gives classes; use --json", job.info.model);
  if (finding != Finding::mask && arguments.overlay) reject("--overlay needs a model that gives masks");
  if (finding != Finding::boxes && arguments.least_score) reject("--least-score needs a model that gives boxes");
}

}  // namespace

void predict_pictures(const Arguments& arguments, Job job) {
  const Finding finding = finding_of(job);
  check_finding_options(arguments, job, finding);
  if (finding == Finding::mask && job.images.resize == Resize::crop)
    job.data = image_files({arguments.files.begin(), arguments.files.end()}, Resize::whole, job.images.normalization);
  Bytes drawing = 0;
  const bool draws = arguments.overlay || (finding == Finding::boxes && !arguments.out.empty());
  for (int64_t index = 0; draws && index < job.data.train->size(); ++index)
    drawing = std::max(drawing, images::Overlay::working_bytes(job.data.train->sample_size(index)));
  if (draws && !job.device.is_gpu()) job.options.data_bytes += drawing + job.data.working_bytes(1);
  Trainer trainer = trainer_to_score(job);
  Loader loader(job.data, trainer, {.shuffle = false});
  if (!arguments.out.empty()) prepare_folder(arguments, job);
  print_note(job.device);

  // Batches of several sizes take the files out of order.
  std::map<int64_t, Answer> waiting;
  int64_t printed = 0;
  for (const Batch& batch : loader) {
    const std::map<std::string, Array> outputs = trainer.predict(batch);
    const Array& scores = outputs.at(finding == Finding::boxes ? kBoxScores : "logits");
    for (int64_t i = 0; i < scores.shape[0]; ++i) {
      const int64_t index = loader.indices()[i];
      const std::string& file = arguments.files[index];
      expect_finite(arguments, "'" + file + "'", part_of_sample(scores, i));
      if (finding == Finding::classes)
        waiting[index] = name_classes(arguments, job, {{"file", file}}, part_of_sample(scores, i));
      if (finding == Finding::mask) waiting[index] = give_mask(arguments, job, index, scores, i);
      if (finding != Finding::boxes) continue;
      const Shape& input = batch.at("inputs").shape();
      const DetectionOptions options{job.images.resize, arguments.least_score.value_or(DetectionOptions().least_score)};
      waiting[index] =
          give_boxes(arguments, job, index,
                     detected_boxes(outputs, i, {input[2], input[3]}, job.data.train->sample_size(index), options));
    }
    for (; waiting.contains(printed); waiting.erase(printed++)) {
      const Answer& answer = waiting[printed];
      arguments.json ? print_json(answer.json) : print_line(printable(arguments.files[printed]) + ": " + answer.text);
    }
  }
}

}  // namespace snug::cli
