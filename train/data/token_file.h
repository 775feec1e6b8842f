#pragma once

#include "snug/train/data/dataset.h"

namespace snug {

struct TokenFileOptions {
  /// Every id must be below it. 0 leaves that to the trainer's check of each batch.
  int64_t vocabulary = 0;
  /// The rows to hold out, if the file has no held-out part.
  ValSplit split;
};

/// A decoder's data, as `transformers` takes it: a safetensors file with the integers "input_ids", [rows,tokens], and
/// optionally "attention_mask", "labels" (unshifted; -100 is ignored) and "position_ids", which start again at each
/// text of a packed row. The same names behind "held_out." are the held-out part. Every row is read once here, and one
/// with a token outside the vocabulary or with nothing to learn is an InputError.
Data token_file(const std::filesystem::path& path, const TokenFileOptions& options = {});

/// What a token file's rows need of `models::DecoderOptions`. Neither, for other data.
struct TokenLayout {
  bool packed = false;
  bool masked = false;
};
TokenLayout token_layout(const Data& data);

}  // namespace snug
