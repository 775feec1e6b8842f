#include "snug/train/data/token_file.h"

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/train/data/row_set.h"
#include "snug/train/data/token_fields.h"

namespace snug {
namespace {

using Tokens = std::vector<int64_t>;

// As a decoder takes it.
struct TokenRow {
  Tokens ids;
  Tokens mask;
  Tokens segments;
  Tokens targets;
};

// The tensors of a file's training part or of its held-out part.
class TokenPart {
 public:
  TokenPart(std::shared_ptr<const SafetensorsFile> file, std::string prefix, int64_t vocabulary)
      : file(std::move(file)), prefix_(std::move(prefix)) {
    ids_ = find("input_ids") ? find("input_ids") : find("inputs");
    if (!ids_) reject("'{}' has no tensor '{}input_ids', which a decoder's data needs", name(), prefix_);
    if (ids_->shape.size() != 2 || rows() < 1 || tokens() < 2 || ids_->is_float()) {
      reject("'{}': '{}' is {} {}, but must be integers of [rows,tokens], with at least 2 tokens", name(), ids_->name,
             ids_->dtype, to_string(ids_->shape));
    }
    mask_ = find("attention_mask") ? find("attention_mask") : find("mask");
    labels_ = find("labels");
    positions_ = find("position_ids");
    for (const Entry* beside : {mask_, labels_, positions_}) {
      if (beside && (beside->shape != ids_->shape || (beside->is_float() && beside != mask_))) {
        reject("'{}': '{}' is {} {}, but must be integers like the token ids, {}", name(), beside->name, beside->dtype,
               to_string(beside->shape), to_string(ids_->shape));
      }
    }
    for (int64_t index = 0; index < rows(); ++index) survey(index, vocabulary > 0 ? vocabulary : INT32_MAX);
  }

  const std::string& name() const { return file->name(); }
  int64_t rows() const { return ids_->shape[0]; }
  int64_t tokens() const { return ids_->shape[1]; }
  const SafetensorsFile::Entry& ids() const { return *ids_; }

  TokenRow row(int64_t index) const {
    TokenRow row{read(*ids_, index), mask_ ? read(*mask_, index) : Tokens(tokens(), 1), Tokens(tokens()),
                 Tokens(tokens(), kIgnoredToken)};
    const Tokens labels = labels_ ? read(*labels_, index) : row.ids;
    const Tokens positions = positions_ ? read(*positions_, index) : Tokens();
    int64_t last = -1;  // that is not padding
    for (int64_t t = 0; t < tokens(); ++t) {
      const bool real = row.mask[t] != 0;
      const bool starts = positions_ && real && last >= 0 && positions[t] - (t - last) != positions[last];
      if (real) last = t;
      if (t == 0) continue;
      row.segments[t] = row.segments[t - 1] + (starts ? 1 : 0);
      if (!starts && (labels_ || real)) row.targets[t - 1] = labels[t];
    }
    return row;
  }

  std::shared_ptr<const SafetensorsFile> file;
  TokenLayout layout;

 private:
  using Entry = SafetensorsFile::Entry;

  const Entry* find(const char* tensor) const {
    const auto found = file->entries().find(prefix_ + tensor);
    return found == file->entries().end() ? nullptr : &found->second;
  }

  Tokens read(const Entry& entry, int64_t index) const {
    Tokens values(tokens());
    file->read(entry, index * tokens(), tokens(), values.data(), DType::i64);
    return values;
  }

  void survey(int64_t index, int64_t vocabulary) {
    const TokenRow own = row(index);
    const auto check_token = [&](const Entry* entry, int64_t place, int64_t token) {
      if (token >= 0 && token < vocabulary) return;
      reject(
          "'{}': {}[{},{}] is the token {}, but the model's vocabulary is 0 to {}; is it from this model's tokenizer?",
          name(), entry->name, index, place, token, vocabulary - 1);
    };
    bool learns = false;
    bool past_padding = false;
    for (int64_t t = 0; t < tokens(); ++t) check_token(ids_, t, own.ids[t]);
    for (int64_t t = 0; t < tokens(); ++t) {
      if (own.mask[t] != 0 && own.mask[t] != 1) {
        reject("'{}': {}[{},{}] is {}, but must be 1 for a token and 0 for padding; 'position_ids' mark packed texts",
               name(), mask_->name, index, t, own.mask[t]);
      }
      past_padding = past_padding || own.mask[t] == 0;
      if (own.targets[t] == kIgnoredToken) continue;
      check_token(labels_ ? labels_ : ids_, t + 1, own.targets[t]);
      learns = true;
      layout.masked = layout.masked || past_padding;
    }
    layout.packed = layout.packed || own.segments.back() > 0;
    if (!learns) {
      reject(
          "'{}': row {} of '{}' has nothing to learn from, as each of its tokens is padding, the first of its text, or "
          "has the label -100",
          name(), index, ids_->name);
    }
  }

  std::string prefix_;
  const Entry* ids_;
  const Entry* mask_;
  const Entry* labels_;
  const Entry* positions_;
};

class TokenRows final : public RowSet {
 public:
  /// With no `rows`, it has all of the part's.
  explicit TokenRows(TokenPart part, std::vector<int64_t> rows = {}, ValSplit split = {})
      : part(std::move(part)), rows_(std::move(rows)), split_(std::move(split)) {}

  int64_t size() const override { return rows_.empty() ? part.rows() : std::ssize(rows_); }
  Shape input_shape() const override { return {part.tokens()}; }
  Preparation preparation() const override { return {.split = split_}; }
  Bytes working_bytes(int threads) const override {
    constexpr int64_t kTensorsRead = 6;
    return Dataset::working_bytes(threads) +
           (std::ssize(rows_) + threads * kTensorsRead * part.tokens()) * Bytes{sizeof(int64_t)};
  }
  void for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const override {
    visit(part.name());
  }

  void check(const std::vector<Field>& fields) const override {
    const auto lacks = [&](std::string_view name) { return std::ranges::count(fields, name, &Field::name) == 0; };
    if (part.layout.packed && lacks(kSegments))
      reject("'{}' packs texts into rows, and they would see each other; set DecoderOptions::packed", part.name());
    if (part.layout.masked && lacks(kAttentionMask))
      reject("'{}' has padding before tokens that count; set DecoderOptions::masked", part.name());
    for (const Field& field : fields) {
      if (field.dtype != DType::i64 || field.sample_shape != input_shape() || !member_for(field.name)) {
        reject("'{}' has rows of {} tokens for a decoder, but the model takes '{}' of {}", part.name(), part.tokens(),
               field.name, to_string(field.sample_shape));
      }
    }
  }

  void read(int64_t index, const Sample& sample) const override {
    const TokenRow row = part.row(row_of(index));
    for (const Field& field : sample.fields())
      std::ranges::copy(row.*member_for(field.name), sample.integers(field.name).begin());
  }

  uint64_t row_key(int64_t index) const override { return key_in(*part.file, part.ids(), row_of(index)); }

  Data split(const ValSplit& asked) const {
    if (size() < 2) reject("'{}' has one row, so none can be held out", part.name());
    const HeldOut chosen = hold_out_rows(
        1, [](int64_t /*row*/) { return 0; }, asked, part.name());
    std::vector<int64_t> kept;
    std::vector<int64_t> held;
    for (int64_t row = 0; row < size(); ++row) (chosen.held[row] ? held : kept).push_back(row);
    return {std::make_shared<TokenRows>(part, kept, chosen.split),
            std::make_shared<TokenRows>(part, held, chosen.split)};
  }

  const TokenPart part;

 private:
  int64_t row_of(int64_t index) const { return rows_.empty() ? index : rows_[index]; }

  static Tokens TokenRow::*member_for(const std::string& field) {
    if (field == "inputs") return &TokenRow::ids;
    if (field == kAttentionMask) return &TokenRow::mask;
    if (field == kSegments) return &TokenRow::segments;
    return field == kShiftLabels ? &TokenRow::targets : nullptr;
  }

  std::vector<int64_t> rows_;
  ValSplit split_;
};

}  // namespace

Data token_file(const std::filesystem::path& path, const TokenFileOptions& options) {
  const auto file = std::make_shared<const SafetensorsFile>(path);
  const TokenPart train(file, "", options.vocabulary);
  if (std::ranges::none_of(file->entries(), [](const auto& named) { return named.first.starts_with("held_out."); }))
    return options.split.share != 0 ? TokenRows(train).split(options.split) : Data{std::make_shared<TokenRows>(train)};
  const TokenPart held_out(file, "held_out.", options.vocabulary);
  if (held_out.tokens() != train.tokens())
    reject("'{}' has rows of {} tokens, but held-out rows of {}", file->name(), train.tokens(), held_out.tokens());
  return {std::make_shared<TokenRows>(train), std::make_shared<TokenRows>(held_out)};
}

TokenLayout token_layout(const Data& data) {
  TokenLayout layout;
  for (const Dataset* part : {data.train.get(), data.held_out.get()}) {
    if (const auto* rows = dynamic_cast<const TokenRows*>(part))
      layout = {layout.packed || rows->part.layout.packed, layout.masked || rows->part.layout.masked};
  }
  return layout;
}

}  // namespace snug
