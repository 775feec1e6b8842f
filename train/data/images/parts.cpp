#include "snug/train/data/images/parts.h"

#include <algorithm>
#include <map>

#include "snug/runtime/fail.h"
#include "snug/train/data/class_names.h"

namespace snug::images {
namespace {

struct Word {
  std::string_view text;
  Part part = Part::none;
  Content content = Content::unknown;
};

constexpr Word of_pictures(std::string_view text) { return {text, Part::none, Content::pictures}; }
constexpr Word of_masks(std::string_view text) { return {text, Part::none, Content::masks}; }

// The usual ones first.
constexpr Word kWords[] = {{"train", Part::train},
                           {"training", Part::train},
                           {"val", Part::validation},
                           {"valid", Part::validation},
                           {"validation", Part::validation},
                           {"dev", Part::validation},
                           {"eval", Part::validation},
                           {"test", Part::test},
                           {"testing", Part::test},
                           of_pictures("images"),
                           of_pictures("image"),
                           of_pictures("imgs"),
                           of_pictures("img"),
                           of_pictures("jpegimages"),
                           of_masks("masks"),
                           of_masks("mask"),
                           of_masks("labels"),
                           of_masks("label"),
                           of_masks("annotations"),
                           of_masks("ann"),
                           of_masks("segmentations"),
                           of_masks("segmentationclass"),
                           of_masks("gt"),
                           of_masks("groundtruth")};

// Runs of letters, in lower case. A capital after a small letter starts a word, unless the whole is a known one.
std::vector<std::string> words_of(const std::string& name) {
  if (std::ranges::count(kWords, loose_name(name), &Word::text) > 0) return {loose_name(name)};
  const auto is_small = [](char byte) { return byte >= 'a' && byte <= 'z'; };
  const auto is_capital = [](char byte) { return byte >= 'A' && byte <= 'Z'; };
  std::vector<std::string> words(1);
  for (const char byte : name) {
    const bool letter = is_small(byte) || is_capital(byte) || static_cast<unsigned char>(byte) >= 0x80;
    if (!words.back().empty() && (!letter || (is_capital(byte) && is_small(words.back().back())))) words.emplace_back();
    if (letter) words.back() += byte;
  }
  for (std::string& word : words) word = loose_name(word);
  return words;
}

}  // namespace

FolderName::FolderName(const std::string& name) {
  for (const std::string& text : words_of(name)) {
    const Word* word = std::ranges::find(kWords, text, &Word::text);
    if (word == std::end(kWords)) {
      rest += text;
      continue;
    }
    if (word->part != Part::none) part = word->part;
    content = std::max(content, word->content);
    rarity += static_cast<int>(word - kWords);
  }
}

Parts find_parts(const Listing& listing) {
  // By their other words, and so with the plain names first.
  std::map<std::pair<Content, std::string>, std::vector<std::string>> groups;
  for (const std::string& folder : listing.folders) {
    if (const FolderName name(folder); name.part != Part::none) groups[{name.content, name.rest}].push_back(folder);
  }
  Parts parts;
  for (auto& [words, folders] : groups) {
    std::ranges::stable_sort(folders, {},
                             [](const std::string& name) { return std::pair(FolderName(name).rarity, name.size()); });
    Parts found;
    std::optional<std::string> rival;
    for (const std::string& folder : folders) {
      const Part part = FolderName(folder).part;
      auto& place = part == Part::train ? found.train : part == Part::validation ? found.validation : found.test;
      if (!place) {
        place = folder;
      } else if (part == Part::train && std::ranges::count(listing.filled, folder) > 0) {
        rival = folder;
      }
    }
    const bool plain = words == std::pair(Content::unknown, std::string());
    const bool several = found.train && (found.validation || found.test);
    if (rival && several) {
      reject("'{}' has two folders for training, '{}' and '{}'; join them, or move one away", listing.path.string(),
             *found.train, *rival);
    }
    if (plain || several) parts = found;
    if (parts.train) break;
  }
  std::ranges::copy_if(listing.filled, std::back_inserter(parts.others), [&](const std::string& folder) {
    return folder != parts.train && folder != parts.validation && folder != parts.test;
  });
  return parts;
}

}  // namespace snug::images
