#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

#include "snug/import/passes/passes.h"

namespace snug::pt2 {
namespace {

constexpr std::string_view kAttentionOp = "scaled_dot_product_attention";
constexpr size_t kMostMaskParts = 16;

// A score this far below another has a weight of exactly 0 in FP32.
constexpr double kHiddenScore = -1e4;

class OperandSplitter {
 public:
  explicit OperandSplitter(const Program& program) : values_(program.values), makers_(program.makers()) {}

  // Boolean masks that all must let a key through, or float ones that add up. Each broadcasts to the scores.
  std::vector<int> parts_of(int mask) const {
    std::vector<int> parts{mask};
    for (size_t i = 0; i < parts.size();) {
      const Statement* maker = makers_[parts[i]];
      const Meta& meta = values_[parts[i]];
      const auto alike = [&](size_t place) {
        return maker->tensor(place) >= 0 && values_[maker->tensor(place)].kind() == meta.kind();
      };
      const std::string_view joins = meta.kind() == Kind::boolean ? "__and__ bitwise_and logical_and mul" : "add";
      if (!maker || maker->no_grad || !alike(0)) {
        ++i;
        continue;
      }
      if (is_among(maker->op, "expand expand_as broadcast_to") ||
          (is_among(maker->op, "alias clone contiguous to _to_copy slice") &&
           values_[maker->tensor(0)].shape == meta.shape)) {
        parts[i] = maker->tensor(0);
      } else if (is_among(maker->op, joins) && alike(1) && !maker->find("alpha") && parts.size() < kMostMaskParts) {
        parts[i] = maker->tensor(0);
        parts.push_back(maker->tensor(1));
      } else {
        ++i;
      }
    }
    return parts;
  }

  // For [N,H,T,D] that is made of [N,G,1,T,D] by repeating each head, that tensor. Otherwise -1.
  int unrepeated(int heads) const {
    const auto input_of = [&](int value, std::string_view ops) {
      return value >= 0 && makers_[value] && is_among(makers_[value]->op, ops) ? makers_[value]->tensor(0) : -1;
    };
    const int source = input_of(input_of(heads, "reshape view"), "expand");
    if (source < 0 || values_[heads].shape.size() != 4 || values_[source].shape.size() != 5) return -1;
    const Shape& to = values_[heads].shape;
    const Shape& from = values_[source].shape;
    const Shape& wide = values_[makers_[heads]->tensor(0)].shape;
    return from == Shape{to[0], from[1], 1, to[2], to[3]} && wide.size() == 5 && wide[1] == from[1] &&
                   wide[1] * wide[2] == to[1]
               ? source
               : -1;
  }

 private:
  const std::vector<Meta>& values_;
  std::vector<const Statement*> makers_;
};

// Query i sees the keys j with -after < i - j < before.
struct Band {
  int64_t before = 0;
  int64_t after = 0;
};

// What a constant mask lets through, if that is the same band in all heads and samples.
std::optional<Band> band_of(const Tensor& mask, int64_t queries, int64_t keys, bool alone) {
  const int64_t rows = mask.rank() < 2 ? 1 : mask.held.end()[-2];
  const int64_t columns = mask.rank() < 1 ? 1 : mask.held.back();
  if (std::ssize(*mask.numbers) != rows * columns || (rows != 1 && rows != queries) ||
      (columns != 1 && columns != keys))
    return {};
  if (rows * columns == 1)
    return mask.numbers->front() == (mask.kind == Kind::boolean) ? std::optional(Band{queries, keys}) : std::nullopt;
  if (rows != queries || columns != keys) return {};
  const auto at = [&](int64_t query, int64_t key) { return (*mask.numbers)[query * keys + key]; };
  const auto sees = [&](double entry) { return entry == (mask.kind == Kind::boolean); };
  // Where other masks hide all the rest, a finite score would still be seen.
  const auto hides = [&](double entry) {
    return mask.kind == Kind::boolean ? entry == 0 : entry <= (alone && queries <= keys ? kHiddenScore : -HUGE_VAL);
  };
  Band band;
  while (band.before < queries && sees(at(band.before, 0))) ++band.before;
  while (band.after < keys && sees(at(0, band.after))) ++band.after;
  for (int64_t query = 0; query < queries; ++query) {
    for (int64_t key = 0; key < keys; ++key) {
      const bool inside = query - key < band.before && key - query < band.after;
      if (!(inside ? sees(at(query, key)) : hides(at(query, key)))) return {};
    }
  }
  return band.before > 0 ? std::optional(band) : std::nullopt;
}

}  // namespace

void split_attention_operands(Program& program) {
  const OperandSplitter splitter(program);
  for (Statement& statement : program.statements) {
    if (statement.op != kAttentionOp || statement.tensor(1) < 0 || statement.tensor(2) < 0) continue;
    for (Argument& argument : statement.arguments) {
      if (argument.name == "attn_mask" && argument.tensors.size() == 1 && argument.tensors[0] >= 0)
        argument.tensors = splitter.parts_of(argument.tensors[0]);
    }
    const int keys = splitter.unrepeated(statement.tensor(1));
    const int values = splitter.unrepeated(statement.tensor(2));
    if (keys < 0 || values < 0 || program.values[keys].shape[1] != program.values[values].shape[1]) continue;
    statement.arguments[1].tensors = {keys};
    statement.arguments[2].tensors = {values};
    statement.arguments.push_back(number_argument("unrepeated", 1));
  }
}

void recognise_masks(Program& program, const Constants& constants) {
  std::map<std::tuple<int, int64_t, int64_t, bool>, std::optional<Band>> known;  // the layers share their masks
  for (Statement& statement : program.statements) {
    const auto masks = std::ranges::find(statement.arguments, "attn_mask", &Argument::name);
    if (statement.op != kAttentionOp || masks == statement.arguments.end() || statement.tensor(0) < 0 ||
        statement.tensor(1) < 0)
      continue;
    const Shape& query = program.values[statement.tensor(0)].shape;
    const Shape& key = program.values[statement.tensor(1)].shape;
    if (query.size() < 2 || key.size() < 2) continue;
    const int64_t queries = query.end()[-2];
    const int64_t keys = key.end()[-2];
    const bool alone = masks->tensors.size() == 1;
    Band common{queries, statement.number("is_causal", 0) == 0 ? keys : 1};
    std::vector<int> others;
    for (const int mask : masks->tensors) {
      const auto [place, fresh] = known.try_emplace({mask, queries, keys, alone});
      if (fresh && constants.contains(mask)) place->second = band_of(constants.at(mask), queries, keys, alone);
      const std::optional<Band>& band = place->second;
      if (band) common = {std::min(common.before, band->before), std::min(common.after, band->after)};
      if (!band) others.push_back(mask);
    }
    masks->tensors = others;
    statement.arguments.push_back(number_argument("before", static_cast<double>(common.before)));
    statement.arguments.push_back(number_argument("after", static_cast<double>(common.after)));
  }
}

}  // namespace snug::pt2
