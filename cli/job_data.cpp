#include "snug/cli/job_data.h"

#include <algorithm>
#include <utility>

#include "snug/cli/predict.h"
#include "snug/cli/values.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/text.h"
#include "snug/train/data/boxes.h"
#include "snug/train/data/tensor_file.h"
#include "snug/train/data/token_file.h"
#include "snug/train/files/provenance.h"

namespace snug::cli {
namespace {

const NamedData* named_data(const Arguments& arguments) {
  const std::vector<NamedData>& known = arguments.known.data;
  const auto found =
      arguments.data.empty() ? known.begin() : std::ranges::find(known, arguments.data, &NamedData::name);
  return found == known.end() ? nullptr : &*found;
}

bool is_synthetic(const Arguments& arguments, Use use) {
  return arguments.data == "synthetic" || (arguments.data.empty() && use == Use::trying);
}

Data open_source(const Arguments& arguments, Use use, const ImageOptions& images) {
  constexpr int64_t kSyntheticBatches = 20;
  const std::string& name = arguments.data;
  const auto expect_images = [&](const std::string& source) {
    if (const NamedModel& model = choose_model(arguments); model.takes_tokens || model.takes_volumes) {
      reject("{} takes {}, but {} images; use train or eval with --data FILE.safetensors", model.name,
             model.takes_tokens ? "token ids" : "volumes", source);
    }
  };
  if (use == Use::predicting) {
    if (predicts_tensors(arguments)) return {tensor_inputs(arguments.files[0]).samples};
    expect_images("predict reads");
    return image_files({arguments.files.begin(), arguments.files.end()}, images.resize, images.normalization);
  }
  if (is_synthetic(arguments, use))
    return synthetic(kSyntheticBatches * std::min<int64_t>(arguments.batch, 1 << 24), arguments.seed);
  if (const NamedData* known = named_data(arguments)) {
    if (known->name == "fashion-mnist") expect_images("fashion-mnist holds");
    Data data = known->open(images);
    if (!data.train && !(use == Use::evaluating && data.held_out))
      reject("--data: '{}' has no training part", known->name);
    return data;
  }
  if (std::error_code error; !std::filesystem::exists(name, error)) {
    std::string names;
    for (const NamedData& known : arguments.known.data) names += known.name + ", ";
    reject("--data: '{}' is not {}synthetic, or a file or folder that exists", name, names);
  }
  for (const char* ending : {".csv", ".tsv", ".jsonl", ".ndjson", ".txt"}) {
    if (to_lower(name).ends_with(ending) && !std::filesystem::is_directory(name))
      reject("--data: '{}' is text, which needs a tokeniser; run the same command with python -m snug", name);
  }
  if (arguments.decoder && !std::filesystem::is_directory(name))
    return token_file(name, {arguments.decoder->vocabulary, {images.val_split, images.seed, images.split_cuts}});
  if (!std::filesystem::is_directory(name))
    return tensor_file(name, {images.val_split, images.seed, images.split_cuts});
  expect_images("a folder holds");
  return choose_model(arguments).finds_boxes ? coco_folder(name, images) : open_folder(name, images);
}

// What is held out for a score must be what training held out.
Data open_to_score(const Arguments& arguments, const WeightsInfo& saved, ImageOptions images) {
  const double asked = images.val_split;
  if (!saved.split) return open_source(arguments, Use::evaluating, images);
  if (asked > 0 && asked != saved.split->share) {
    reject("--val-split is {}, but the training of '{}' held out {}, so that would score pictures that it trained on",
           asked, arguments.weights, saved.split->share > 0 ? fmt::format("{}", saved.split->share) : "no such part");
  }
  images.val_split = 0;
  Data whole = open_source(arguments, Use::evaluating, images);
  if (asked == 0 && whole.held_out) return whole;
  const bool same_data = whole.train && was_trained_on(saved, *whole.train);
  if (asked == 0 && !same_data) return whole;
  whole = {};
  if (same_data) images.split_cuts = saved.split->cuts;
  images.val_split = saved.split->share;
  return open_source(arguments, Use::evaluating, images);
}

void check_options_apply(const Arguments& arguments, Use use, const Data& data, ImageOptions images) {
  const Preparation done = data.train->preparation();
  const NamedData* named = is_synthetic(arguments, use) ? nullptr : named_data(arguments);
  const std::string source = named ? named->name : arguments.data.empty() ? "synthetic" : arguments.data;
  // A program's own data set need not say what it does with the options.
  const bool tells = !named || done.resize;
  const auto refuse = [&](const char* option, bool ignored, const char* reason) {
    if (ignored && arguments.typed.contains(option)) reject("{} does not apply to '{}': {}", option, source, reason);
  };
  const bool asks_to_split = std::exchange(images.val_split, 0) > 0 && done.split.share == 0;
  refuse("--val-split", asks_to_split && (tells || named->open(images).train->size() == data.train->size()),
         data.held_out ? "it has a held-out part of its own" : "only pictures and tensor files are split");
  if (!tells) return;
  for (const char* option : {"--mean", "--std"}) refuse(option, !done.resize, "its values are used as they are");
  refuse("--resize", done.resize != images.resize,
         done.resize ? "its pictures are always resized whole" : "its values are used as they are");
  if (use == Use::evaluating) return;
  const bool crops = images.augment == Augment::crop || images.augment == Augment::zoom;
  refuse("--augment", images.augment != Augment::none && !done.augmented,
         "only pictures in folders and CIFAR-10's are augmented, and those that are kept whole only by flip");
  refuse("--least-crop", !(crops && done.augmented && done.resize == Resize::crop),
         "only --augment zoom or crop takes random crops, of photos with --resize crop");
}

}  // namespace

bool names_path(const Arguments& arguments) { return arguments.data != "synthetic" && !named_data(arguments); }

ImageOptions image_options(const Arguments& arguments, Use use, const WeightsInfo& saved) {
  const bool evaluating = use == Use::evaluating;
  const bool newly_several = arguments.size.find(',') != std::string::npos && saved.other_sizes.empty();
  // Weights that are trained further on the same data must not have seen what is held out.
  const ValSplit earlier = saved.split.value_or(ValSplit());
  const bool same_split = arguments.resumed && earlier.share == arguments.val_split;
  return {.augment = evaluating ? Augment::none : arguments.augment,
          .resize = arguments.resize.value_or(newly_several ? Resize::pad : saved.resize),
          .least_crop = arguments.least_crop.value_or(arguments.weights.empty() ? ImageOptions().least_crop : 0.5),
          .val_split = arguments.val_split,
          .seed = earlier.share > 0 ? earlier.seed : arguments.seed,
          .class_names = evaluating || arguments.resumed ? saved.class_names : std::vector<std::string>(),
          .split_cuts = same_split ? earlier.cuts : std::vector<uint64_t>(),
          .normalization = normalization_of(arguments, saved.normalization)};
}

Data open_data(const Arguments& arguments, Use use, const WeightsInfo& saved, const ImageOptions& images) {
  if (arguments.data.empty() && use == Use::planning) return {};
  if (use == Use::predicting && arguments.skip_bad_images)
    reject("--skip-bad-images does not apply to predict, which answers for every file");
  Data data = use == Use::evaluating ? open_to_score(arguments, saved, images) : open_source(arguments, use, images);
  if (!data.train) return data;
  if (use != Use::predicting) check_options_apply(arguments, use, data, images);
  const bool scores = use == Use::evaluating || use == Use::predicting;
  if (scores && saved.raw_inputs && data.train->preparation().resize && !arguments.resize) {
    reject(
        "'{}' was trained on a tensor file's values, so how to scale a picture for it is unknown. Score such a file "
        "with eval, or if its pictures were normalised as ImageNet's are, say with --resize how they were fitted",
        arguments.weights);
  }
  if (arguments.resumed && arguments.resumed->has_scored && !data.held_out && !arguments.no_eval)
    reject("the run in '{}' held data out, and its state does not say which; give --val-split again", arguments.state);
  return data;
}

}  // namespace snug::cli
