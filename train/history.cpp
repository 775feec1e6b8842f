#include "snug/train/history.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "snug/train/confusion.h"

namespace snug {

using Json = nlohmann::json;

// NOLINTBEGIN: the macro's own names
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Point, x, y)
// NOLINTEND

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
  const Json fields = Json::parse(text);
  History history;
  fields.at("losses").get_to(history.losses);
  fields.at("stretch").get_to(history.stretch);
  fields.at("held_out_losses").get_to(history.held_out_losses);
  fields.at("scored_step").get_to(history.scored_step);
  fields.at("log_bytes").get_to(history.log_bytes);
  history.kept_in = fields.value("kept_in", uint64_t{0});
  if (fields.contains("kept")) {
    const Json& kept = fields["kept"];
    const double loss = kept.at("loss").is_null() ? NAN : kept["loss"].get<double>();
    history.kept = {kept.at("epoch"), kept.at("step"), metrics_of(kept.at("confusion"), kept.at("classes"), loss)};
    history.kept->metrics.per_pixel = kept.at("per_pixel");
  }
  return history;
} catch (const Json::exception&) {
  return {};
}

}  // namespace snug
