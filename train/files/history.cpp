#include "snug/train/files/history.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/ir/limits.h"
#include "snug/train/files/json_input.h"
#include "snug/train/loop/confusion.h"

namespace snug {

using Json = nlohmann::json;

// NOLINTBEGIN: the macro's own names
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Point, x, y)
// NOLINTEND

namespace {

EpochScore score_from_json(const Json& fields) {
  const int64_t classes = whole_number(fields.at("classes"), kMostClasses);
  Confusion confusion;
  int64_t room = kMostCount;
  for (const Json& cell : fields.at("confusion")) {
    const Json& pair = cell.at(0);
    const int64_t count = whole_number(cell.at(1), room, 1);
    confusion[{whole_number(pair.at(0), classes - 1), whole_number(pair.at(1), classes - 1)}] = count;
    room -= count;
  }
  const double loss = fields.at("loss").is_null() ? NAN : fields["loss"].get<double>();
  EpochScore score{whole_number(fields.at("epoch"), kMostCount), whole_number(fields.at("step"), kMostCount),
                   metrics_of(std::move(confusion), classes, loss)};
  score.metrics.per_pixel = fields.at("per_pixel");
  return score;
}

}  // namespace

void History::add_loss(int64_t step, float loss) {
  constexpr size_t kMostPoints = 512;
  if (!std::isfinite(loss)) return;
  if (in_last_stretch_ == 0 && losses.size() >= kMostPoints) {
    for (size_t i = 0; i < kMostPoints / 2; ++i)
      losses[i] = {losses[2 * i + 1].x, (losses[2 * i].y + losses[2 * i + 1].y) / 2};
    losses.resize(kMostPoints / 2);
    stretch *= 2;
  }
  Point& last = in_last_stretch_ == 0 ? losses.emplace_back() : losses.back();
  last = {static_cast<double>(step), last.y + (loss - last.y) / static_cast<double>(++in_last_stretch_)};
  if (in_last_stretch_ >= stretch) in_last_stretch_ = 0;
}

std::string History::svg() const {
  Point most{1, 1e-6};
  for (const auto* points : {&losses, &held_out_losses}) {
    for (const Point point : *points) most = {std::max(most.x, point.x), std::max(most.y, point.y)};
  }
  Chart chart(most, held_out_losses.empty() ? "step" : "step (orange is the held-out data)", "loss");
  chart.line(losses, kBlue);
  chart.line(held_out_losses, kOrange);
  for (const Point point : held_out_losses)
    chart.dot(point, kOrange, fmt::format("{:.4f} at step {:.0f}", point.y, point.x));
  return chart.svg();
}

std::string History::to_text() const {
  Json fields{{"losses", losses},           {"stretch", stretch},     {"held_out_losses", held_out_losses},
              {"scored_step", scored_step}, {"log_bytes", log_bytes}, {"kept_in", kept_in}};
  if (kept) {
    const Metrics& metrics = kept->metrics;
    fields["kept"] = {{"epoch", kept->epoch},           {"step", kept->step},
                      {"loss", metrics.loss},           {"classes", metrics.recall.size()},
                      {"confusion", metrics.confusion}, {"per_pixel", metrics.per_pixel}};
  }
  return fields.dump();
}

History History::from_text(const std::string& text) try {
  return read_json(text, "not a history", [](const Json& fields) {
    History history;
    fields.at("losses").get_to(history.losses);
    history.stretch = whole_number(fields.at("stretch"), kMostCount, 1);
    fields.at("held_out_losses").get_to(history.held_out_losses);
    history.scored_step = whole_number(fields.at("scored_step"), kMostCount);
    history.log_bytes = whole_number(fields.at("log_bytes"), kMostCount);
    if (fields.contains("kept_in")) history.kept_in = fields["kept_in"].get_ref<const uint64_t&>();
    if (fields.contains("kept")) history.kept = score_from_json(fields["kept"]);
    return history;
  });
} catch (const InputError&) {
  return {};
}

}  // namespace snug
