#include <algorithm>
#include <charconv>
#include <numeric>
#include <unordered_map>

#include "snug/runtime/fail.h"
#include "snug/train/data/boxes/box_set.h"
#include "snug/train/data/boxes/coco_file.h"
#include "snug/train/data/class_names.h"
#include "snug/train/data/hold_out.h"

namespace snug {
namespace {

namespace fs = std::filesystem;

// From the pixels of a picture that is stored on its side.
Box turned_upright(Box box, const images::Frame& frame) {
  const auto mirror = [](float& low, float& high, int64_t extent) {
    low = static_cast<float>(extent) - std::exchange(high, static_cast<float>(extent) - low);
  };
  if (frame.orientation == 6 || frame.orientation == 7) mirror(box.y1, box.y2, frame.stored.height);
  if (frame.orientation == 7 || frame.orientation == 8) mirror(box.x1, box.x2, frame.stored.width);
  return {box.y1, box.x1, box.y2, box.x2, box.label};
}

// One file of annotations, checked against itself and its pictures.
class CocoPart {
 public:
  CocoPart(const fs::path& folder, const fs::path& path, std::shared_ptr<images::BadImages> skipped)
      : path_(path), file_(path), skipped_(std::move(skipped)), files_(folder), annotations_(file_.images.size()) {
    std::unordered_map<std::string, size_t> images;
    for (const CocoFile::Image& image : file_.images) {
      if (!images.emplace(image.id, images.size()).second)
        reject("'{}' has two images with the id {}", path.string(), image.id);
    }
    for (const CocoFile::Annotation& annotation : file_.annotations) {
      const auto image = images.find(annotation.image);
      if (image != images.end()) annotations_[image->second].push_back(&annotation);
      if (image == images.end())
        complain(annotation, fmt::format("is of the image {}, which is not listed", annotation.image));
    }
    for (size_t i = 0; i < file_.images.size(); ++i) files_.add(find_picture(i), images::FileList::kNoLabel);
  }

  const images::FileList& files() const { return files_; }

  /// Numbers the categories by `names`, which it fills if they are empty.
  void choose_labels(std::vector<std::string>& names, bool by_id) {
    const bool given = !names.empty();
    for (const CocoFile::Category& category : file_.categories) {
      const std::string name = category.name.empty() ? category.id : category.name;
      auto label = std::ranges::find(names, normal_name(name), normal_name) - names.begin();
      if (by_id) {
        constexpr int64_t kMostId = 1 << 16;
        const char* end = category.id.data() + category.id.size();
        if (std::from_chars(category.id.data(), end, label).ptr != end || label < 0 || label > kMostId)
          reject("'{}': the category id {} cannot be the number of a class", path_.string(), category.id);
        while (std::ssize(names) <= label) names.push_back(std::to_string(names.size()));
        names[label] = name;
      }
      if (label == std::ssize(names) && !given) names.push_back(name);
      if (!labels_.emplace(category.id, label < std::ssize(names) ? label : kUnknown).second)
        reject("'{}' has two categories with the id {}", path_.string(), category.id);
    }
    names_ = names;
  }

  std::shared_ptr<BoxSet> make(const std::vector<int64_t>& chosen, images::Transform transform, ValSplit split = {}) {
    auto set = std::make_shared<BoxSet>(files_.select(chosen), names_, transform, skipped_, std::move(split), path_);
    for (int64_t i = 0; i < set->size(); ++i) {
      const images::Frame frame = set->frame_of(i);
      if (frame.stored.width == 0) continue;  // the set reports a file that it cannot read
      const bool as_stored = is_drawn_as_stored(chosen[i], frame);
      for (const CocoFile::Annotation* annotation : annotations_[chosen[i]]) {
        if (const std::optional<Box> box = box_of(*annotation, as_stored ? frame.stored : frame.upright()))
          set->boxes[i].push_back({as_stored ? turned_upright(*box, frame) : *box, annotation->crowd});
      }
      set->reading_bytes += static_cast<Bytes>(512 + 2 * annotations_[chosen[i]].size() * sizeof(CocoFile::Annotation));
    }
    if (faults_ > 0)
      reject("{}{}", first_fault_, faults_ > 1 ? fmt::format("; the file has {} faults in all", faults_) : "");
    return set;
  }

  std::shared_ptr<BoxSet> make_all(images::Transform transform) {
    std::vector<int64_t> all(files_.size());
    std::iota(all.begin(), all.end(), 0);
    return make(all, transform);
  }

 private:
  static constexpr int64_t kUnknown = -1;

  void note_fault(const std::string& message) {
    if (faults_++ == 0) first_fault_ = message;
  }

  void complain(const CocoFile::Annotation& annotation, const std::string& fault) {
    const std::string message = fmt::format("'{}': the annotation {} {}", path_.string(), annotation.id, fault);
    skipped_ ? skipped_->report(message, message) : note_fault(message);
  }

  // Tools name a picture from the folder that it is in, from the one above, or by where it lay on their own machine.
  std::string find_picture(size_t index) {
    std::string name = file_.images[index].file_name;
    std::ranges::replace(name, '\\', '/');
    const std::string stem = path_.stem().string();
    const fs::path part = stem.substr(stem.find('_') + 1);
    const fs::path home = path_.parent_path().lexically_relative(files_.root());
    for (const fs::path& tail : {fs::path(name), fs::path(name).filename()}) {
      for (const fs::path& folder : {part, "images" / part, part / "images", home, home / "images", home / "data",
                                     fs::path("images"), fs::path()}) {
        const fs::path found = (folder / tail).lexically_normal();
        if (std::error_code ignored; fs::is_regular_file(files_.root() / found, ignored)) return found;
      }
    }
    // One that is to be skipped is reported when it is read.
    const std::vector<const CocoFile::Annotation*>& own = annotations_[index];
    if (!skipped_) {
      note_fault(fmt::format("'{}': the file '{}' of the image {}{} is missing", path_.string(), name,
                             file_.images[index].id, own.empty() ? "" : " and the annotation " + own[0]->id));
    }
    return name;
  }

  // Only the size that the file gives can tell that a tool ignored the picture's EXIF orientation.
  bool is_drawn_as_stored(int64_t index, const images::Frame& frame) {
    const CocoFile::Image& image = file_.images[index];
    if (image.size.width == 0 || image.size.height == 0 || image.size == frame.upright()) return false;
    if (image.size != frame.stored) {
      note_fault(fmt::format("'{}' says that the image {} is {}x{} pixels, but '{}' is {}x{}", path_.string(), image.id,
                             image.size.width, image.size.height, files_.path(index).string(), frame.upright().width,
                             frame.upright().height));
    }
    return image.size == frame.stored;
  }

  std::optional<Box> box_of(const CocoFile::Annotation& annotation, Size2 picture) {
    constexpr float kRounding = 1.5F;  // how far tools let a box stand out
    const auto fault = [&](const std::string& text) {
      complain(annotation, text);
      return std::nullopt;
    };
    const auto label = labels_.find(annotation.category);
    if (label == labels_.end()) return fault(fmt::format("has the unknown category {}", annotation.category));
    if (label->second == kUnknown) {
      const auto category = std::ranges::find(file_.categories, annotation.category, &CocoFile::Category::id);
      return fault(fmt::format("has the category '{}', which is none of the classes that are trained", category->name));
    }
    if (!annotation.box) return fault("has no 'bbox' of four numbers");
    const auto [x, y, width, height] = *annotation.box;
    const auto right = static_cast<float>(picture.width);
    const auto bottom = static_cast<float>(picture.height);
    const std::string text = fmt::format("[{}, {}, {}, {}]", x, y, width, height);
    if (width <= 0 || height <= 0) return fault("has a box with no area, " + text);
    const Box box{std::max(x, 0.F), std::max(y, 0.F), std::min(x + width, right), std::min(y + height, bottom),
                  label->second};
    if (std::max({-x, -y, x + width - right, y + height - bottom}) > kRounding || box.x1 >= box.x2 ||
        box.y1 >= box.y2) {
      return fault(fmt::format("has a box outside its picture of {}x{} pixels, {} as left, top, width and height",
                               picture.width, picture.height, text));
    }
    return box;
  }

  fs::path path_;
  CocoFile file_;
  std::shared_ptr<images::BadImages> skipped_;
  images::FileList files_;
  std::vector<std::vector<const CocoFile::Annotation*>> annotations_;  // by image
  std::unordered_map<std::string, int64_t> labels_;                    // by the category's id
  std::vector<std::string> names_;
  int64_t faults_ = 0;
  std::string first_fault_;
};

}  // namespace

Data coco_folder(const fs::path& folder, const ImageOptions& options) {
  check_options(options);
  const CocoLayout layout(folder);
  if (!layout.exists()) {
    const std::vector<std::string> inner = images::Listing(folder).folders;  // such as an archive's own
    if (inner.size() == 1 && CocoLayout(folder / inner[0]).exists()) return coco_folder(folder / inner[0], options);
    reject("'{}' has no COCO file, such as 'annotations/instances_train.json'", folder.string());
  }
  const auto skipped = images::BadImages::of(options);
  std::vector<std::string> names = options.class_names;
  const auto open = [&](const fs::path& path) {
    auto part = std::make_unique<CocoPart>(folder, path, skipped);
    part->choose_labels(names, options.labels_are_ids);
    return part;
  };
  const images::Transform plain{.resize = options.resize == Resize::whole ? Resize::whole : Resize::pad,
                                .normalization = options.normalization};
  images::Transform augmented = plain;
  augmented.augment = options.augment;

  const bool splits = options.val_split > 0 && (layout.train.empty() || layout.validation.empty());
  const fs::path& other = layout.validation.empty() ? layout.test : layout.validation;
  auto train = open(layout.train.empty() ? other : layout.train);
  if (!splits) {
    Data data{train->make_all(augmented)};
    train.reset();
    if (layout.train.empty() || other.empty()) return data;
    return {data.train, open(other)->make_all(plain), layout.validation.empty()};
  }
  const HeldOut out = hold_out(
      train->files().size(), 1, [](int64_t /*i*/) { return 0; },
      [&](int64_t i) { return std::string(train->files().name(i)); }, options, folder);
  std::vector<int64_t> kept;
  std::vector<int64_t> held;
  for (int64_t i = 0; i < train->files().size(); ++i) (out.held[i] ? held : kept).push_back(i);
  return {train->make(kept, augmented, out.split), train->make(held, plain)};
}

}  // namespace snug
