#pragma once

#include "snug/train/files/safetensors.h"

namespace snug {

/// Starts the names of a state file's tensors that are no weights, so that the file serves as weights too.
inline constexpr std::string_view kStatePrefix = "snug/";

/// How the file spells each of these weights: as it is, in an older way, inside one of PyTorch's wrappers, or under a
/// prefix that most of them share. With `may_lack_scope`, the file may also hold the model's first scope as its root. A
/// name that it lacks stays as it is. Throws InputError if the file holds the weights twice.
std::vector<std::string> spelled_as_in(const SafetensorsFile& file, std::vector<std::string> names,
                                       bool may_lack_scope);

}  // namespace snug
