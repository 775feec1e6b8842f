#include "snug/planner/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "snug/runtime/text.h"

namespace snug {
namespace {

constexpr double kWidth = 900, kHeight = 340, kLeft = 70, kRight = 880, kTop = 16, kBottom = 296;

// 1, 2 or 5 times a power of ten, for about six ticks.
double tick_step(double most) {
  const double power = std::pow(10, std::floor(std::log10(most / 4)));
  const double ticks = most / power;
  return power * (ticks > 20 ? 5 : ticks > 8 ? 2 : 1);
}

std::string text(Point at, std::string_view anchor, std::string_view content, std::string_view more = "") {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'{}>{}</text>\n", at.x, at.y, anchor, more,
                     escape_markup(content));
}

}  // namespace

std::string escape_markup(std::string_view text) {
  std::string safe;
  for (const char letter : printable_lines(text)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

Chart::Chart(Point most, std::string_view x_label, std::string_view y_label) : most_{1.02 * most.x, 1.08 * most.y} {
  for (int i = 0; i * tick_step(most_.x) <= most_.x; ++i) {
    const double x = i * tick_step(most_.x);
    line({{x, 0}, {x, most_.y}}, "#e6e6e6");
    body_ += text({pixel({x, 0}).x, kBottom + 16}, "middle", fmt::format("{:g}", x));
  }
  for (int i = 0; i * tick_step(most_.y) <= most_.y; ++i) {
    const double y = i * tick_step(most_.y);
    line({{0, y}, {most_.x, y}}, "#e6e6e6");
    body_ += text({kLeft - 6, pixel({0, y}).y + 4}, "end", fmt::format("{:g}", y));
  }
  body_ += text({(kLeft + kRight) / 2, kHeight - 6}, "middle", x_label);
  body_ += text({-(kTop + kBottom) / 2, 14}, "middle", y_label, " transform='rotate(-90)'");
}

void Chart::line(const std::vector<Point>& points, std::string_view colour) {
  body_ += fmt::format("<polyline fill='none' stroke='{}' stroke-width='1.5' points='", colour);
  for (const Point point : points) body_ += fmt::format("{:.1f},{:.1f} ", pixel(point).x, pixel(point).y);
  body_ += "'/>\n";
}

void Chart::level(double y, std::string_view label) {
  line({{0, y}, {most_.x, y}}, "#c0392b");
  body_ += text({kRight, pixel({0, y}).y - 4}, "end", label, " fill='#c0392b'");
}

void Chart::dot(Point at, std::string_view colour, std::string_view tip) {
  body_ += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='4.5' fill='{}'><title>{}</title></circle>\n", pixel(at).x,
                       pixel(at).y, colour, escape_markup(tip));
}

void Chart::box(Point low, Point high, std::string_view colour, std::string_view tip) {
  const Point a = pixel(low);
  const Point b = pixel(high);
  body_ += fmt::format(
      "<rect x='{:.2f}' y='{:.2f}' width='{:.2f}' height='{:.2f}' fill='{}' stroke='white' "
      "stroke-width='{}'><title>{}</title></rect>\n",
      a.x, b.y, b.x - a.x, a.y - b.y, colour, std::min(b.x - a.x, a.y - b.y) > 1.5 ? 0.5 : 0, escape_markup(tip));
}

std::string Chart::svg() const {
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {} {}' font-family='sans-serif' font-size='12' "
      "style='background:white'>\n{}</svg>\n",
      kWidth, kHeight, body_);
}

Point Chart::pixel(Point point) const {
  return {std::lerp(kLeft, kRight, point.x / most_.x), std::lerp(kBottom, kTop, point.y / most_.y)};
}

}  // namespace snug
