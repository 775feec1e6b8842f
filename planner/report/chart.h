#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snug {

inline constexpr const char* kBlue = "#3b7dd8";
inline constexpr const char* kOrange = "#e8912d";
inline constexpr const char* kGreen = "#3f9d63";
inline constexpr const char* kGrey = "#a9b1ba";

/// Makes text safe inside an HTML or SVG element or attribute.
std::string escape_markup(std::string_view text);

struct Point {
  double x = 0;
  double y = 0;
};

/// An SVG chart whose axes start at 0. Every label and tip is plain text.
class Chart {
 public:
  Chart(Point most, std::string_view x_label, std::string_view y_label);

  void line(const std::vector<Point>& points, std::string_view colour);
  void level(double y, std::string_view label);
  void dot(Point at, std::string_view colour, std::string_view tip);
  void box(Point low, Point high, std::string_view colour, std::string_view tip);
  std::string svg() const;

 private:
  Point pixel(Point point) const;

  Point most_;
  std::string body_;
};

}  // namespace snug
