#include "snug/train/data/images/overlay.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "snug/runtime/text.h"
#include "snug/train/data/images/picture.h"

namespace snug::images {
namespace {

// Five rows of three dots, an octal digit each.
int glyph_of(char letter) {
  constexpr std::string_view kLetters = "0123456789abcdefghijklmnopqrstuvwxyz%-";
  constexpr std::array kGlyphs{075557, 026227, 071747, 071717, 055711, 074717, 074757, 071122, 075757, 075717,
                               025755, 065656, 034443, 065556, 074647, 074644, 034553, 055755, 072227, 011152,
                               055655, 044447, 057755, 065555, 025552, 065644, 025573, 065655, 034216, 072222,
                               055557, 055552, 055775, 055255, 055222, 071247, 051245, 000700};
  const size_t place = kLetters.find(letter);
  return place == std::string_view::npos ? 0 : kGlyphs[place];
}

}  // namespace

Overlay::Overlay(const std::filesystem::path& picture, Size2 upright)
    : size_(upright), planes_(3 * size_.height * size_.width) {
  draw_picture(InputFile::open(picture), Canvas(size_, planes_.data()), {.resize = Resize::whole}, 0);
}

void Overlay::tint_row(int64_t y, std::span<const int64_t> classes) {
  for (int64_t x = 0; x < size_.width; ++x) {
    if (classes[x] == 0) continue;
    const Colour colour = colour_of_class(classes[x]);
    for (size_t c = 0; c < colour.size(); ++c) level(c, y, x) = level(c, y, x) / 2 + std::min(colour[c], uint8_t{128});
  }
}

void Overlay::fill(int64_t top, int64_t left, Size2 size, Colour colour) {
  for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + size.height, size_.height); ++y) {
    for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + size.width, size_.width); ++x) {
      for (size_t c = 0; c < colour.size(); ++c) level(c, y, x) = colour[c];
    }
  }
}

void Overlay::draw(const Box& box, const std::string& name) {
  const int64_t dot = 1 + std::max(size_.height, size_.width) / 500;
  const Colour colour = colour_of_class(box.label + 1);
  const int64_t top = std::lround(box.y1);
  const int64_t left = std::lround(box.x1);
  const Size2 size{std::lround(box.y2) - top, std::lround(box.x2) - left};
  for (const int64_t y : {top, top + size.height - dot}) fill(y, left, {dot, size.width}, colour);
  for (const int64_t x : {left, left + size.width - dot}) fill(top, x, {size.height, dot}, colour);

  const bool plain = std::ranges::all_of(name, [](char letter) { return static_cast<uint8_t>(letter) < 128; });
  const std::string text =
      fmt::format("{} {:.0f}%", plain ? to_lower(name) : std::to_string(box.label), 100 * box.score);
  const int64_t text_top = std::max<int64_t>(0, top - 7 * dot);
  fill(text_top, left, {7 * dot, (4 * std::ssize(text) + 1) * dot}, colour);
  for (int64_t i = 0; i < std::ssize(text); ++i) {
    for (int bit = 0; bit < 15; ++bit) {
      if ((glyph_of(text[i]) >> (14 - bit) & 1) != 0)
        fill(text_top + (1 + bit / 3) * dot, left + (1 + 4 * i + bit % 3) * dot, dot, {255, 255, 255});
    }
  }
}

void Overlay::save(const std::filesystem::path& path) const {
  PngWriter file(path, size_, PngWriter::Kind::colours);
  std::vector<uint8_t> row(3 * size_.width);
  for (int64_t y = 0; y < size_.height; ++y) {
    for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = planes_[(i % 3 * size_.height + y) * size_.width + i / 3];
    file.add_row(row);
  }
}

}  // namespace snug::images
