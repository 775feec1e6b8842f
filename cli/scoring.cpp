#include "snug/cli/scoring.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace snug::cli {
namespace {

int64_t count_of(const Metrics& metrics, int64_t label, int64_t predicted) {
  const auto entry = metrics.confusion.find({label, predicted});
  return entry == metrics.confusion.end() ? 0 : entry->second;
}

void print_matrix(const Metrics& metrics, const std::vector<std::string>& names) {
  const int64_t classes = std::ssize(metrics.recall);
  size_t width = 4;
  for (const auto& [pair, count] : metrics.confusion) width = std::max(width, std::to_string(count).size() + 1);
  std::string heading = fmt::format("{:<24}{:>8}  ", "Class, and taken for:", "recall");
  for (int64_t c = 0; c < classes; ++c) heading += fmt::format("{:>{}}", c, width);
  print_line(heading);
  for (int64_t label = 0; label < classes; ++label) {
    const double recall = metrics.recall[label];
    std::string row =
        fmt::format("{:>2} {:<21.21}{:>8}  ", label, label < std::ssize(names) ? printable(names[label]) : "",
                    std::isnan(recall) ? "-" : fmt::format("{:.1f}%", 100 * recall));
    for (int64_t c = 0; c < classes; ++c) row += fmt::format("{:>{}}", count_of(metrics, label, c), width);
    print_line(row);
  }
}

void print_worst(const Metrics& metrics, const std::vector<std::string>& names) {
  constexpr size_t kShown = 10;
  std::vector<int64_t> labels;
  for (int64_t label = 0; label < std::ssize(metrics.recall); ++label) {
    if (metrics.recall[label] < 1) labels.push_back(label);
  }
  std::ranges::stable_sort(labels, {}, [&](int64_t label) { return metrics.recall[label]; });
  labels.resize(std::min(kShown, labels.size()));
  if (!labels.empty()) print_line("The classes with the least recall:");
  for (const int64_t label : labels) {
    int64_t rival = label == 0 ? 1 : 0;
    for (int64_t c = 0; c < std::ssize(metrics.recall); ++c) {
      if (c != label && count_of(metrics, label, c) > count_of(metrics, label, rival)) rival = c;
    }
    print_line(fmt::format("{:>7.1f}%  {}, most often taken for {}", 100 * metrics.recall[label],
                           class_label(names, label), class_label(names, rival)));
  }
}

void print_shares(const char* heading, const std::vector<double>& shares, const std::vector<std::string>& names) {
  print_line(heading);
  for (int64_t label = 0; label < std::ssize(shares); ++label) {
    if (!std::isnan(shares[label]))
      print_line(fmt::format("{:>7.1f}%  {}", 100 * shares[label], class_label(names, label)));
  }
}

}  // namespace

std::string class_label(const std::vector<std::string>& names, int64_t index) {
  return index < std::ssize(names) ? printable(names[index]) : std::to_string(index);
}

std::string headline(const Metrics& metrics) {
  std::string text = metrics.per_pixel ? fmt::format("mean IoU {:.2f}%, ", 100 * metrics.mean_iou) : "";
  if (metrics.map) text += fmt::format("mAP {:.2f}%, ", 100 * *metrics.map);
  if (!metrics.recall.empty()) text += fmt::format("accuracy {:.2f}%, ", 100 * metrics.accuracy);
  if (metrics.tokens > 0) text += fmt::format("perplexity {:.2f}, ", std::exp(metrics.loss));
  return text + fmt::format("loss {:.4f}", metrics.loss);
}

void print_classes(const Metrics& metrics, const std::vector<std::string>& names) {
  constexpr size_t kWidest = 24;
  if (metrics.map) print_shares("Each class's average precision:", metrics.average_precision, names);
  if (metrics.per_pixel) print_shares("Each class's IoU:", metrics.iou, names);
  if (metrics.recall.empty()) return;
  metrics.recall.size() <= kWidest ? print_matrix(metrics, names) : print_worst(metrics, names);
}

void add_scores(const Metrics& metrics, const std::vector<std::string>& names, Json& object) {
  constexpr int64_t kLargestMatrix = 256;
  const int64_t classes = std::ssize(metrics.recall);
  if (metrics.map)
    object.update({{"map", *metrics.map}, {"classes", names}, {"average_precision", metrics.average_precision}});
  if (metrics.tokens > 0) object["perplexity"] = std::exp(metrics.loss);
  if (classes == 0) return;
  object["accuracy"] = metrics.accuracy;
  if (metrics.per_pixel) object.update({{"mean_iou", metrics.mean_iou}, {"iou", metrics.iou}});
  if (!names.empty()) object["classes"] = names;
  object["recall"] = metrics.recall;
  if (classes > kLargestMatrix) return;
  std::vector<std::vector<int64_t>> matrix(classes, std::vector<int64_t>(classes));
  for (const auto& [pair, count] : metrics.confusion) matrix[pair.first][pair.second] = count;
  object["confusion"] = matrix;
}

}  // namespace snug::cli
