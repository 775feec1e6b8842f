// Folders, labels and splits. reference/test_images.py checks the pixels.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <png.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Numbers = std::vector<int64_t>;

// An 8x8 PNG of one grey level.
std::string grey_png(int level) {
  png_image image{.version = PNG_IMAGE_VERSION, .width = 8, .height = 8, .format = PNG_FORMAT_GRAY};
  const std::vector<uint8_t> pixels(64, level);
  std::string file(1024, 0);
  size_t size = file.size();
  png_image_write_to_memory(&image, file.data(), &size, 0, pixels.data(), 0, nullptr);
  return file.substr(0, size);
}

struct Loaded {
  std::vector<std::vector<uint8_t>> pictures;
  Numbers levels;  // of each first pixel
  Numbers labels;
};

Loaded load(const std::shared_ptr<const Dataset>& data, int64_t epochs = 1, int64_t side = 4) {
  const Model model([&](const Scope& s) {
    const Value logits = flatten(global_avg_pool2d(normalize(s.input("inputs", {3, side, side}, DType::u8))));
    return ModelResult{
        .losses = {{"loss", cross_entropy(logits, s.input("labels", {}, DType::i64), {.ignored_label = -7})}}};
  });
  const Trainer trainer(make_evaluation_plan(model, open_device("cpu"), {.batch = data->size()}), open_device("cpu"));
  Loaded loaded;
  for (const Batch& batch : Loader(data, trainer, {.shuffle = false, .batches = epochs})) {
    for (int64_t i = 0; i < data->size(); ++i) {
      const uint8_t* picture = static_cast<const uint8_t*>(batch.at("inputs").data()) + i * 3 * side * side;
      loaded.pictures.emplace_back(picture, picture + 3 * side * side);
      loaded.levels.push_back(*picture);
      loaded.labels.push_back(static_cast<const int64_t*>(batch.at("labels").data())[i]);
    }
  }
  return loaded;
}

class Images : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  void write(const fs::path& name, const std::string& contents) const {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name, std::ios::binary) << contents;
  }
  /// The pictures' levels count up from 1.
  void add(const Names& names) {
    for (const std::string& name : names) write(name, grey_png(++added));
  }
  std::string refusal(const fs::path& folder, const ImageOptions& options = {}) const {
    return error_of([&] { open_folder(root / folder, options); });
  }

  const fs::path root = fs::temp_directory_path() / ("snug фото " + std::to_string(getpid()));
  int added = 0;
};

TEST_F(Images, FindsEveryPictureAndNoJunk) {
  add({"caf\xE9/a.JPG", "caf\xE9/no extension", "caf\xE9/2024/may/b.png", "train/c.jpeg", "犬/d e.Png"});
  add({"犬/._d e.png", "犬/d.png~", "犬/@eaDir/d.png", ".ipynb_checkpoints/a.png", "__MACOSX/犬/a.png", "cover.png"});
  for (const char* name : {".DS_Store", "犬/Thumbs.db", "犬/notes.txt", "labels/a.txt"})
    write(name, "BMW and other makes of car");
  const Data data = open_folder(root);
  EXPECT_EQ(data.train->class_names(), (Names{"caf\xE9", "train", "犬"}));
  EXPECT_EQ(data.train->class_counts(), (Numbers{3, 1, 1}));
  EXPECT_EQ(load(data.train).levels, (Numbers{1, 2, 3, 4, 5}));
  EXPECT_EQ(load(data.train).labels, (Numbers{0, 0, 0, 1, 2}));
  EXPECT_FALSE(data.held_out);
}

TEST_F(Images, FollowsLinksButNotInCircles) {
  add({"elsewhere/1.png", "set/b/2.png"});
  fs::create_symlink("../elsewhere", root / "set/a");
  fs::create_symlink("../../elsewhere/1.png", root / "set/b/3.png");
  fs::create_symlink("..", root / "set/b/up");
  fs::create_symlink("../set/a", root / "elsewhere/again");
  EXPECT_EQ(load(image_folder(root / "set").train).levels, (Numbers{1, 2, 1}));
  fs::create_symlink("gone.png", root / "set/b/4.png");
  EXPECT_TRUE(contains(error_of([&] { load(image_folder(root / "set").train); }), "4.png': No such file"));
}

TEST_F(Images, NumbersClassesAsInTrainingOrAsGiven) {
  add({"Train/a/1.png", "Train/b/1.png", "Train/c/1.png", "valid/c/1.png", "test/a/1.png"});
  const Data data = image_folder(root, {.val_split = 0.5});
  EXPECT_EQ(load(data.train).labels, (Numbers{0, 1, 2}));
  EXPECT_EQ(load(data.held_out).labels, Numbers{2});
  EXPECT_EQ(data.held_out->class_counts(), (Numbers{0, 0, 1}));
  const Data named = image_folder(root, {.class_names = {"c", "z", "b", "a"}});
  EXPECT_EQ(load(named.train).labels, (Numbers{3, 2, 0}));
  EXPECT_EQ(named.train->classes(), 4);
  EXPECT_TRUE(contains(refusal("", {.class_names = {"a", "c"}}), "Train/b' is not one of the 2 classes (a, c)"));
  add({"valid/d/1.png"});
  EXPECT_TRUE(contains(refusal(""), "valid/d' is not one of the 3 classes"));
}

TEST_F(Images, HoldsOutTheTestFolderOnlyAsALastResort) {
  add({"train/a/1.png", "train/a/2.png", "test/unlabelled/1.png"});
  EXPECT_FALSE(image_folder(root).held_out);
  fs::rename(root / "test/unlabelled", root / "test/a");
  EXPECT_EQ(load(image_folder(root).held_out).levels, Numbers{3});
  EXPECT_EQ(image_folder(root, {.val_split = 0.5}).train->size(), 1);
}

TEST_F(Images, SplitsEachClassByTheSeed) {
  for (const auto& [name, count] : {std::pair{"a/", 50}, {"b/", 10}, {"c/", 2}, {"d/", 1}}) {
    for (int i = 0; i < count; ++i) add({name + std::to_string(i) + ".png"});
  }
  const auto split = [&](uint64_t seed) { return image_folder(root, {.val_split = 0.2, .seed = seed}); };
  EXPECT_EQ(split(0).held_out->class_counts(), (Numbers{10, 2, 1, 0}));
  EXPECT_EQ(split(0).train->class_counts(), (Numbers{40, 8, 1, 1}));
  const Numbers held = load(split(0).held_out).levels;
  EXPECT_EQ(load(split(0).held_out).levels, held);
  EXPECT_NE(load(split(1).held_out).levels, held);
  std::set<int64_t> all(held.begin(), held.end());
  for (const int64_t level : load(split(0).train).levels) all.insert(level);
  EXPECT_EQ(std::ssize(all), added);
}

TEST_F(Images, SaysWhatAFolderLacks) {
  add({"flat/1.png", "parts/train/1.png", "parts/test/1.png", "flat val/train/a/1.png", "flat val/val/1.png"});
  write("empty/a/.keep", "");
  write("python/data_batch_1", "");
  EXPECT_TRUE(contains(refusal("missing"), "missing': No such file"));
  EXPECT_TRUE(contains(refusal("empty"), "empty' holds no images"));
  EXPECT_TRUE(contains(refusal("flat"), "flat' holds images but no class folders"));
  EXPECT_TRUE(contains(refusal("parts"), "train' holds images but no class folders"));
  EXPECT_TRUE(contains(refusal("flat val"), "val/val' holds images but no class folders"));
  EXPECT_TRUE(contains(refusal("flat val", {.val_split = 0.1}), "none can be held out"));
  EXPECT_TRUE(contains(refusal("flat val", {.val_split = 20}), "such as 0.1, not 20"));
  EXPECT_TRUE(contains(refusal("python"), "binary version"));
}

// The classes with their counts for training, those held out, and whether these are test data. Or the refusal.
std::string describe_folder(const fs::path& folder, const ImageOptions& options = {}) try {
  const Data data = open_folder(folder, options);
  return fmt::format("{} {}{}{}", fmt::join(data.train->class_names(), ","), fmt::join(data.train->class_counts(), ","),
                     data.held_out ? fmt::format(" / {}", fmt::join(data.held_out->class_counts(), ",")) : "",
                     data.held_out_is_test ? " test" : "");
} catch (const InputError& error) {
  return error.what();
}

TEST_F(Images, ReadsFoldersAsPeopleKeepThem) {
  const std::vector<std::pair<Names, std::string>> cases{
      {{"flowers/a/1", "flowers/b/1", "flowers/cover", "__MACOSX/flowers/a/1"}, "a,b 1,1"},
      {{"zip/set/train/a/1", "zip/set/train/b/1", "zip/set/val/b/1"}, "a,b 1,1 / 0,1"},
      {{"train/train/a/1", "train/train/b/1", "val/val/a/x/1"}, "a,b 1,1 / 1,0"},
      {{"seg_train/x/a/1", "seg_train/x/b/1", "seg_test/x/a/1", "seg_pred/1"}, "a,b 1,1 / 1,0 test"},
      {{"TrainingSet/a/1", "TrainingSet/b/1", "Validation set/b/1"}, "a,b 1,1 / 0,1"},
      {{"freight train/1", "test tube/1", "train/1"}, "freight train,test tube,train 1,1,1"},
      {{"train/Cat/1", "train/dog/1", "val/cat /1", "val/DOG/1"}, "Cat,dog 1,1 / 1,1"},
      {{"train/e\u0301/1", "train/\u00e9/2", "train/f/1", "val/\u00c9/1"}, "f,\u00e9 1,2 / 0,1"},
      {{"train/A/1", "train/a/1", "val/a/1"}, "A,a 1,1 / 0,1"},
      {{"a/train/1", "a/train/2", "a/test/1", "b/Train/1"}, "a,b 2,1 / 1,0 test"},
      {{"train/car/1", "train/train/diesel/1"}, "car,train 1,1"}};
  for (int number = 0; const auto& [files, expected] : cases) {
    const std::string folder = std::to_string(++number);
    for (const std::string& file : files) add({fmt::format("{}/{}.png", folder, file)});
    EXPECT_EQ(describe_folder(root / folder), expected);
  }
}

TEST_F(Images, RefusesALayoutThatIsAmbiguous) {
  const std::vector<std::pair<Names, std::string>> cases{
      {{"car/1", "train/diesel/1", "train/steam/1"}, "could be the training part, or a class beside car"},
      {{"car/1", "train/diesel/1", "train/steam/1", "test/tube/1"}, "or a class beside car"},
      {{"learn/a/1", "learn/b/1", "test/a/1"}, "has the part 'test', but none named 'train'"},
      {{"train1/a/1", "train2/a/1", "val/a/1"}, "two folders for training"},
      {{"1", "2", "3", "a/1", "b/1"}, "no class folders for most of them"}};
  for (int number = 0; const auto& [files, expected] : cases) {
    const std::string folder = std::to_string(++number);
    for (const std::string& file : files) add({fmt::format("{}/{}.png", folder, file)});
    EXPECT_TRUE(contains(describe_folder(root / folder), expected));
  }
  EXPECT_EQ(describe_folder(root / "1", {.class_names = {"car", "train"}}), "car,train 1,2");
}

TEST_F(Images, EitherUnicodeFormGivesTheSameOrderAndSplit) {
  std::vector<Numbers> parts;
  for (const std::string accent : {"\u00e9", "e\u0301"}) {
    added = 0;
    for (const std::string& name : {accent, accent + "2", std::string("f"), std::string("g")})
      add({fmt::format("{}/{}/{}.png", accent.size(), accent, name), fmt::format("{}/f/{}.png", accent.size(), name)});
    const Data data = image_folder(root / std::to_string(accent.size()), {.val_split = 0.5});
    parts.insert(parts.end(), {load(data.train).levels, load(data.held_out).levels});
  }
  EXPECT_EQ(parts[0], parts[2]);
  EXPECT_EQ(parts[1], parts[3]);
  EXPECT_EQ(describe_folder(root / "2", {.class_names = {"e\u0301", "f"}}), "e\u0301,f 4,4");
}

TEST_F(Images, ASplitsCutsKeepEachPictureOnItsSide) {
  for (int i = 0; i < 20; ++i) add({fmt::format("a/{}.png", i)});
  const Data first = image_folder(root, {.val_split = 0.3});
  for (int i = 20; i < 60; ++i) add({fmt::format("a/{}.png", i)});
  const Data later = image_folder(root, {.val_split = 0.3, .split_cuts = first.train->preparation().split.cuts});
  Numbers held = load(later.held_out).levels;
  std::erase_if(held, [](int64_t level) { return level > 20; });
  EXPECT_EQ(held, load(first.held_out).levels);
}

Trainer picture_trainer(int64_t classes, const PlanOptions& options = {.batch = 2}) {
  const Model model = classifier(
      {3, 4, 4}, [=](const Scope& s, Value x) { return linear(s / "fc", flatten(x), {.features = classes}); });
  return {make_plan(model, Sgd(), open_device("cpu"), options), open_device("cpu")};
}

TEST_F(Images, WhatCanBeKnownIsRefusedBeforeTheFirstStep) {
  add({"train/a/1.png", "train/b/1.png", "val/a/1.png"});
  Trainer trainer = picture_trainer(2);
  const std::string whole = grey_png(1);
  for (const std::string& contents : {std::string("<html>404</html>"), whole.substr(0, whole.size() - 20)}) {
    write("val/a/z.png", contents);
    EXPECT_TRUE(contains(error_of([&] { run_training(trainer, image_folder(root)); }), "z.png' is"));
  }
  EXPECT_EQ(trainer.steps(), 0);
  EXPECT_TRUE(contains(error_of([&] { Loader(image_folder(root / "val"), picture_trainer(1)).size(); }),
                       "only one class, 'a'"));
}

TEST_F(Images, AnInputThatPicturesCannotFillIsRefused) {
  add({"a/1.png"});
  EXPECT_TRUE(contains(error_of([&] {
                         image_folder(root).train->check({{"inputs"}, {"labels"}, {"depth"}});
                       }),
                       "the model takes 'depth'"));
}

TEST_F(Images, ALargePictureIsChargedOnceAndMustFitTheBudget) {
  add({"a/1.png", "b/1.png"});
  // A GIF of 8000x6000, as far as its header goes.
  write("b/2.gif", std::string("GIF89a\x40\x1f\x70\x17\x80\0\0\0\0\0\1\1\1,\0\0\0\0\x40\x1f\x70\x17\0\2\0;", 32));
  const Data data = image_folder(root);
  EXPECT_GT(data.working_bytes(1), 48'000'000);
  EXPECT_LT(data.working_bytes(8), 2 * 48'000'000);
  const auto start = [&](Bytes data_bytes) {
    const Trainer trainer = picture_trainer(2, {.batch = 2, .budget = Budget::minimum(), .data_bytes = data_bytes});
    return error_of<BudgetError>([&] { Loader(data, trainer).size(); });
  };
  EXPECT_TRUE(contains(start(0), "decoding the data takes"));
  EXPECT_EQ(start(data.working_bytes(1)), "no error");
}

TEST_F(Images, SkipsABadPictureOnRequestAndTellsOnce) {
  add({"a/1.png"});
  write("a/2.png", grey_png(9).substr(0, 60));
  write("a/3.heic", "0000ftypheic");
  std::multiset<std::string> told;
  const Data data = image_folder(root, {.on_bad_image = [&](const std::string& message) { told.insert(message); }});
  EXPECT_GT(data.train->working_bytes(2), data.train->working_bytes(1));
  const Loaded loaded = load(data.train, 2);
  EXPECT_EQ(loaded.labels, (Numbers{0, -7, -7, 0, -7, -7}));
  EXPECT_EQ(loaded.levels, (Numbers{1, 123, 123, 1, 123, 123}));
  ASSERT_EQ(told.size(), 2U);
  EXPECT_TRUE(contains(*told.begin(), "2.png' is cut off"));
  EXPECT_TRUE(contains(*told.rbegin(), "3.heic' is in the HEIC format"));
}

TEST_F(Images, PreparesFilesAndMemoryAlikeForPrediction) {
  add({"1.png", "2.png"});
  const Data data = image_files({root / "2.png", root / "1.png"});
  EXPECT_EQ(load(data.train).levels, (Numbers{2, 1}));
  EXPECT_EQ(load(data.train).labels, (Numbers{-7, -7}));

  const Model unlabelled([](const Scope& s) {
    return ModelResult{.losses = {{"loss", mean(s.input("inputs", {3, 2, 5}))}}};
  });
  const Trainer trainer(make_evaluation_plan(unlabelled, open_device("cpu"), {.batch = 1}), open_device("cpu"));
  Loader loader(data, trainer, {.shuffle = false});
  const auto* values = static_cast<const float*>((*loader.begin()).at("inputs").data());
  const std::string file = grey_png(2);
  const Array array = prepare_image(std::as_bytes(std::span(file)), {2, 5});
  EXPECT_EQ(array.shape, (Shape{3, 2, 5}));
  EXPECT_EQ(array.values, std::vector(values, values + 30));
  EXPECT_NEAR(array.values.back(), (2 / 255.0 - 0.406) / 0.225, 1e-5);
  EXPECT_TRUE(contains(error_of([] { prepare_image({}, 8); }), "is empty"));
}

TEST_F(Images, ReadsCifar10AndShiftsIt) {
  // Red counts columns and green rows, from 1.
  std::string planes(3072, 'b');
  for (int i = 0; i < 1024; ++i)
    planes[i] = static_cast<char>(1 + i % 32), planes[1024 + i] = static_cast<char>(1 + i / 32);
  write("cifar-10-batches-bin/data_batch_1.bin", '\3' + planes + '\t' + planes);
  write("cifar-10-batches-bin/data_batch_2.bin", '\1' + planes);
  write("cifar-10-batches-bin/test_batch.bin", '\2' + planes);
  const Data data = open_folder(root);
  EXPECT_EQ(data.train->class_names()[3], "cat");
  EXPECT_EQ(data.train->class_counts(), (Numbers{0, 1, 0, 1, 0, 0, 0, 0, 0, 1}));
  EXPECT_EQ(load(data.train).labels, (Numbers{3, 9, 1}));
  EXPECT_EQ(load(data.held_out, 1, 32).pictures[0], std::vector<uint8_t>(planes.begin(), planes.end()));
  EXPECT_TRUE(data.held_out_is_test);
  for (const Augment augment : {ImageOptions().augment, Augment::crop}) {
    std::set<int> rows;
    std::set<int> steps;
    for (const auto& picture : load(cifar10(root, {.augment = augment}).train, 50, 32).pictures) {
      constexpr int kCentre = 16 * 32 + 16;
      rows.insert(picture[1024 + kCentre]);
      steps.insert(picture[kCentre + 1] - picture[kCentre]);
    }
    EXPECT_EQ(rows, (std::set{13, 14, 15, 16, 17, 18, 19, 20, 21}));
    EXPECT_EQ(steps, (augment == Augment::crop ? std::set{-1, 1} : std::set{1}));
  }
  write("cifar-10-batches-bin/data_batch_3.bin", '\1' + planes);
  EXPECT_EQ(describe_folder(root, {.val_split = 0.5}).substr(60), "0,1,0,1,0,0,0,0,0,1 / 0,1,0,0,0,0,0,0,0,0");
  write("cifar-10-batches-bin/data_batch_3.bin", planes);
  EXPECT_TRUE(contains(refusal(""), "data_batch_3.bin' is cut off"));
}

}  // namespace
}  // namespace snug::testing
