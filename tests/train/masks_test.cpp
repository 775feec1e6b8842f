// What masks mean, where they lie, and how they are scored. reference/test_masks.py checks files and pixels.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <png.h>

#include "snug/train/data/images/legend.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

using images::Shade;
using MaskShades = std::vector<Shade>;

MaskShades greys(std::initializer_list<uint16_t> levels, Shade::Kind kind = Shade::Kind::level) {
  MaskShades shades;
  for (const uint16_t level : levels)
    shades.push_back({kind, level, 0x010101U * (kind == Shade::Kind::level ? level : level >> 8)});
  return shades;
}

MaskShades wide_greys(std::initializer_list<uint16_t> levels) { return greys(levels, Shade::Kind::wide_level); }

MaskShades coloured(std::initializer_list<uint32_t> colours, Shade::Kind kind = Shade::Kind::colour) {
  MaskShades shades;
  for (const uint32_t colour : colours)
    shades.push_back({kind, static_cast<uint16_t>(kind == Shade::Kind::index ? shades.size() : 0), colour});
  return shades;
}

MaskShades indexed(std::initializer_list<uint32_t> colours) { return coloured(colours, Shade::Kind::index); }

// The classes of each mask's shades, and then their names. Or the refusal.
std::string meaning_of(const std::vector<MaskShades>& masks, const std::vector<std::string>& names = {}) try {
  images::MaskSurvey survey;
  for (int number = 0; const MaskShades& mask : masks) {
    images::MaskContents contents;
    for (const Shade shade : mask) contents.areas[shade] = {100, 80};
    survey.add(std::to_string(++number), contents);
  }
  const images::Legend legend(survey, names);
  std::string text;
  for (const MaskShades& mask : masks) {
    for (const Shade shade : mask) text += fmt::format("{} ", legend.class_of(shade));
    text += '|';
  }
  return fmt::format("{}{}", text, fmt::join(legend.names(), ","));
} catch (const InputError& error) {
  return error.what();
}

constexpr uint32_t kRed = 0xFF0000;
constexpr uint32_t kGreen = 0x00FF00;

TEST(Legend, ReadsNumbers) {
  EXPECT_EQ(meaning_of({greys({0, 1, 255})}), "0 1 -1 |");
  EXPECT_EQ(meaning_of({greys({0, 15, 255})}), "0 15 -1 |");
  EXPECT_EQ(meaning_of({greys({0, 255}), greys({0}), wide_greys({0, 65535})}), "0 1 |0 |0 1 |");
  EXPECT_EQ(meaning_of({greys({0, 255})}, {"a", "b", "c"}), "0 -1 |a,b,c");
  EXPECT_EQ(meaning_of({greys({0, 3, 170, 200, 254, 255})}), "0 3 170 200 254 -1 |");
  EXPECT_EQ(meaning_of({wide_greys({0, 2, 255})}), "0 2 -1 |");
  EXPECT_EQ(meaning_of({wide_greys({255, 299, 65535})}), "255 299 -1 |");
  EXPECT_EQ(meaning_of({indexed({0, kRed, kGreen}), greys({0, 2}), coloured({kGreen})}), "0 1 2 |0 2 |2 |");
  EXPECT_EQ(meaning_of({indexed({0, 0, 0}), indexed({0, kRed})}), "0 1 2 |0 1 |");
  EXPECT_EQ(meaning_of({indexed({0, 0x010101, 0xFFFFFF})}), "0 1 -1 |");
}

TEST(Legend, ReadsColours) {
  EXPECT_EQ(meaning_of({greys({0, 64, 128, 255})}), "0 1 2 3 |#000000,#404040,#808080,#ffffff");
  EXPECT_EQ(meaning_of({indexed({0, kRed, kGreen}), indexed({0, kGreen, kRed})}),
            "0 1 2 |0 2 1 |#000000,#ff0000,#00ff00");
  EXPECT_EQ(meaning_of({coloured({0, 0x800000, 0x008000, 0xE0E0C0})}), "0 1 2 -1 |#000000,#800000,#008000");
  // Weights bring their colours, so a folder may lack some.
  EXPECT_EQ(meaning_of({coloured({0, kRed})}, {"#000000", "#00ff00", "#ff0000"}), "0 2 |#000000,#00ff00,#ff0000");
  EXPECT_EQ(meaning_of({greys({0, 255})}, {"#000000", "#808080", "#ffffff"}), "0 2 |#000000,#808080,#ffffff");
}

TEST(Legend, RefusesWhatIsAmbiguous) {
  EXPECT_TRUE(contains(meaning_of({indexed({0, kRed}), indexed({0, kGreen})}), "#00ff00 in '2', but #ff0000 in '1'"));
  EXPECT_TRUE(contains(meaning_of({greys({0, 1}), greys({0, 255})}), "'1' has 1 but no 255, and '2' has 255"));
  EXPECT_TRUE(contains(meaning_of({coloured({0, kRed, 0xFE0000})}), "too alike"));
  EXPECT_TRUE(contains(meaning_of({coloured({0, kRed}), greys({0, 1})}), "too alike"));
  EXPECT_TRUE(contains(meaning_of({coloured({0, kRed})}, {"#000000", "#00ff00"}), "#ff0000, which is none"));
  EXPECT_TRUE(contains(meaning_of({coloured({0, kRed})}, {"a", "b", "c"}), "not known which of the 3 classes"));
  EXPECT_TRUE(contains(meaning_of({greys({0, 2})}, {"a", "b"}), "only 2 class names"));
}

class MaskFolder : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  /// 16 rows of 32 pixels, of which every eighth has this level.
  void add_lines(const std::string& name, uint8_t level) const {
    std::vector<uint8_t> pixels(size_t{16} * 32);
    for (size_t i = 0; i < pixels.size(); i += 8) pixels[i] = level;
    png_image image{.version = PNG_IMAGE_VERSION, .width = 32, .height = 16, .format = PNG_FORMAT_GRAY};
    std::filesystem::create_directories((root / name).parent_path());
    ASSERT_TRUE(png_image_write_to_file(&image, (root / name).c_str(), 0, pixels.data(), 0, nullptr));
  }

  static Trainer pixel_trainer() {
    const Model model([](const Scope& s) {
      const Value logits = conv2d(s / "conv", s.input("inputs", {3, 4, 4}), {.channels = 3});
      return ModelResult{.outputs = {{"logits", logits}},
                         .losses = {{"loss", cross_entropy(logits, s.input("labels", {4, 4}, DType::i64))}}};
    });
    return {make_evaluation_plan(model, open_device("cpu"), {.batch = 2}), open_device("cpu")};
  }

  const std::filesystem::path root = temporary("masks");
};

TEST_F(MaskFolder, PairsFilesAsPeopleNameThem) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"images/{}.png", "labels/{}.png"},
      {"pets/JPEGImages/{}.jpg", "pets/SegmentationClass/{}.png"},
      {"imgs/img_{}.png", "masks/Mask_{}.PNG"},
      {"images/caf\u00e9 {}.png", "masks/cafe\u0301 {}_mask.png"},
      {"img_dir/train/{}.jpg", "ann_dir/train/{}.jpg.png"},
      {"train/{}.png", "train_masks/{}_mask.png"},
      {"Training/Image/{}.png", "Training/GT/{}.png"}};
  for (int number = 0; const auto& [picture, mask] : cases) {
    const std::string folder = std::to_string(++number) + '/';
    for (const int file : {1, 2}) {
      add_lines(folder + fmt::format(fmt::runtime(picture), 10 * file), 99);
      add_lines(folder + fmt::format(fmt::runtime(mask), 10 * file), file);
    }
    EXPECT_EQ(open_folder(root / folder).train->class_counts(), (std::vector<int64_t>{896, 64, 64})) << mask;
  }
}

TEST_F(MaskFolder, AModelOfPixelsRefusesFoldersOfClasses) {
  add_lines("photos/1.png", 99);
  add_lines("drawn/1.png", 1);
  EXPECT_TRUE(
      contains(error_of([&] { Loader(open_folder(root), pixel_trainer()).size(); }), "it needs 'images' and 'masks'"));
}

TEST_F(MaskFolder, ScoresEveryPixelAtItsOwnSize) {
  for (const char* name : {"1.png", "2.png", "3.png"}) {
    add_lines(std::string("images/") + name, 99);
    add_lines(std::string("masks/") + name, 1);
  }
  std::filesystem::resize_file(root / "images/3.png", 50);
  Trainer trainer = pixel_trainer();
  trainer.set_weight("conv.weight", std::vector<float>(9));
  for (const Resize resize : {Resize::crop, Resize::pad}) {
    const Data data = mask_folder(root, {.resize = resize, .on_bad_image = [](const std::string& /*message*/) {}});
    const Metrics metrics = evaluate(trainer, data.train);
    std::map<int64_t, int64_t> pixels;
    for (const auto& [pair, count] : metrics.confusion) pixels[pair.first] += count;
    EXPECT_EQ(pixels, (std::map<int64_t, int64_t>{{0, 896}, {1, 128}}));
    EXPECT_EQ(metrics.samples, 1024);
  }
}

}  // namespace
}  // namespace snug::testing
