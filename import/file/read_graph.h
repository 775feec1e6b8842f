#pragma once

#include <nlohmann/json_fwd.hpp>

#include <set>

#include "snug/import/file/program.h"

// PyTorch's schema, torch/_export/serde/schema.py. These throw InputError or the JSON library's exceptions.
namespace snug::pt2 {

inline constexpr int kSchemaMajor = 8;

/// Those of the batch's size, in their quotes: "'s7'".
using Symbols = std::set<std::string>;

Meta read_meta(const nlohmann::json& meta, const Symbols& batch_symbols = {});

/// Subgraphs are inlined, and arithmetic on sizes is replaced by its results.
Program read_graph(const nlohmann::json& graph_module);

}  // namespace snug::pt2
