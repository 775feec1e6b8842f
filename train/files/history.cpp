#include "snug/train/files/history.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "snug/runtime/ir/limits.h"
#include "snug/train/files/json_input.h"
#include "snug/train/loop/confusion.h"

namespace snug {

using Json = nlohmann::json;

// NOLINTBEGIN: the macro's own names
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Point, x, y)
// NOLINTEND

namespace {

// As text, since millions of JSON values would take more memory than a small budget has.
std::string confusion_to_text(const Confusion& confusion) {
  std::string text;
  for (const auto& [pair, count] : confusion) text += fmt::format(" {} {} {}", pair.first, pair.second, count);
  return text;
}

Confusion confusion_from_json(const Json& cells, int64_t classes) {
  Confusion confusion;
  int64_t room = kMostCount;
  const auto add = [&](const Json& label, const Json& predicted, const Json& count) {
    room -= confusion[{whole_number(label, classes - 1), whole_number(predicted, classes - 1)}] =
        whole_number(count, room, 1);
  };
  if (cells.is_array()) {  // version 1
    for (const Json& cell : cells) add(cell.at(0).at(0), cell.at(0).at(1), cell.at(1));
    return confusion;
  }
  std::istringstream text(cells.get<std::string>());
  for (int64_t label = 0, predicted = 0, count = 0; !(text >> std::ws).eof(); add(label, predicted, count)) {
    if (!(text >> label >> predicted >> count)) throw JsonLimit("its confusion matrix is not of whole numbers");
  }
  return confusion;
}

EpochScore score_from_json(const Json& fields) {
  const int64_t classes = whole_number(fields.at("classes"), kMostClasses);
  const double loss = fields.at("loss").is_null() ? NAN : fields["loss"].get<double>();
  EpochScore score{whole_number(fields.at("epoch"), kMostCount), whole_number(fields.at("step"), kMostCount),
                   metrics_of(confusion_from_json(fields.at("confusion"), classes), classes, loss)};
  score.metrics.per_pixel = fields.at("per_pixel");
  score.metrics.samples = whole_number(fields.value("samples", Json(score.metrics.samples)), kMostCount);
  if (fields.contains("map")) score.metrics.map = fields["map"].get<double>();
  for (const Json& precision : fields.value("precisions", Json::array()))
    score.metrics.average_precision.push_back(precision.is_null() ? NAN : precision.get<double>());
  score.metrics.tokens = whole_number(fields.value("tokens", Json(0)), kMostCount);
  return score;
}

Json curve_to_json(const Curve& curve) {
  return {{"points", curve.points}, {"stretch", curve.stretch}, {"in_last_stretch", curve.in_last_stretch}};
}

Curve curve_from_json(const Json& fields) {
  const auto points = fields.at("points").get<std::vector<Point>>();
  const int64_t stretch = whole_number(fields.at("stretch"), kMostCount, 1);
  return {points, stretch, whole_number(fields.at("in_last_stretch"), points.empty() ? 0 : stretch - 1)};
}

Json checksum_to_json(std::optional<uint32_t> checksum) { return checksum ? Json(*checksum) : Json(); }

std::optional<uint32_t> checksum_from_json(const Json& checksum) {
  return checksum.is_null() ? std::nullopt : std::optional<uint32_t>(whole_number(checksum, UINT32_MAX));
}

Json written_to_json(const Written& file) {
  return {{"aside", file.aside}, {"bytes", file.bytes}, {"checksum", checksum_to_json(file.checksum)}};
}

Written written_from_json(const Json& fields) {
  return {whole_number(fields.at("aside"), kMostCount), whole_number(fields.at("bytes"), kMostCount),
          checksum_from_json(fields.at("checksum"))};
}

History from_version_1(const Json& fields) {
  const Json key = fields.value("kept_in", Json(uint64_t{0}));
  History history{.finished = true,  // as it may be
                  .log = {.bytes = whole_number(fields.at("log_bytes"), kMostCount)},
                  .kept_in = key.get_ref<const uint64_t&>()};
  history.losses = {fields.at("losses").get<std::vector<Point>>(), whole_number(fields.at("stretch"), kMostCount, 1)};
  fields.at("held_out_losses").get_to(history.held_out_losses.points);
  return history;
}

History from_version_2(const Json& fields) {
  return {.losses = curve_from_json(fields.at("losses")),
          .held_out_losses = curve_from_json(fields.at("held_out_losses")),
          .holds_best = fields.at("holds_best"),
          .finished = fields.at("finished"),
          .wrote_final_weights = fields.at("wrote_final_weights"),
          .started_from = checksum_from_json(fields.at("started_from")),
          .weights = written_from_json(fields.at("weights")),
          .log = written_from_json(fields.at("log")),
          .curve = written_from_json(fields.at("curve")),
          .events_run = whole_number(fields.value("events_run", Json(0)), kMostCount)};
}

}  // namespace

void Curve::add(int64_t step, double loss) {
  constexpr size_t kMostPoints = 512;
  if (!std::isfinite(loss)) return;
  while (in_last_stretch == 0 && points.size() >= kMostPoints) {
    for (size_t i = 0; i < points.size() / 2; ++i)
      points[i] = {points[2 * i + 1].x, (points[2 * i].y + points[2 * i + 1].y) / 2};
    points.resize(points.size() / 2);
    stretch = std::min(2 * stretch, kMostCount);
  }
  Point& last = in_last_stretch == 0 ? points.emplace_back() : points.back();
  last = {static_cast<double>(step), last.y + (loss - last.y) / static_cast<double>(++in_last_stretch)};
  if (in_last_stretch >= stretch) in_last_stretch = 0;
}

std::string History::svg() const {
  Point most{1, 1e-6};
  for (const Curve* each : {&losses, &held_out_losses}) {
    for (const Point point : each->points) most = {std::max(most.x, point.x), std::max(most.y, point.y)};
  }
  Chart chart(most, held_out_losses.points.empty() ? "step" : "step (orange is the held-out data)", "loss");
  chart.line(losses.points, kBlue);
  chart.line(held_out_losses.points, kOrange);
  for (const Point point : held_out_losses.points)
    chart.dot(point, kOrange, fmt::format("{:.4f} at step {:.0f}", point.y, point.x));
  return chart.svg();
}

std::string History::to_text() const {
  Json fields{{"losses", curve_to_json(losses)},
              {"held_out_losses", curve_to_json(held_out_losses)},
              {"scored_step", scored_step},
              {"holds_best", holds_best},
              {"finished", finished},
              {"wrote_final_weights", wrote_final_weights},
              {"started_from", checksum_to_json(started_from)},
              {"weights", written_to_json(weights)},
              {"log", written_to_json(log)},
              {"curve", written_to_json(curve)},
              {"events_run", events_run}};
  if (kept) {
    const Metrics& metrics = kept->metrics;
    fields["kept"] = {{"epoch", kept->epoch},
                      {"step", kept->step},
                      {"loss", metrics.loss},
                      {"samples", metrics.samples},
                      {"tokens", metrics.tokens},
                      {"classes", metrics.recall.size()},
                      {"confusion", confusion_to_text(metrics.confusion)},
                      {"per_pixel", metrics.per_pixel}};
    if (metrics.map) fields["kept"].update({{"map", *metrics.map}, {"precisions", metrics.average_precision}});
  }
  return fields.dump();
}

History History::from_text(const std::string& text, const std::string& complaint) {
  constexpr int64_t kMostValues = 1 << 25;  // what version 1's confusion matrix can have in a file's header
  const auto read = [](const Json& fields) {
    History history = fields.contains("log_bytes") ? from_version_1(fields) : from_version_2(fields);
    history.scored_step = whole_number(fields.at("scored_step"), kMostCount);
    if (fields.contains("kept")) history.kept = score_from_json(fields["kept"]);
    return history;
  };
  return read_json(text, complaint, read, kMostValues);
}

}  // namespace snug
