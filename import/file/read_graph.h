#pragma once

#include <nlohmann/json_fwd.hpp>

#include "snug/import/file/program.h"

// PyTorch's schema, torch/_export/serde/schema.py. These throw InputError or the JSON library's exceptions.
namespace snug::pt2 {

inline constexpr int kSchemaMajor = 8;

Meta read_meta(const nlohmann::json& meta, const std::string& batch_symbol = "");

/// Subgraphs are inlined, and arithmetic on sizes is replaced by its results.
Program read_graph(const nlohmann::json& graph_module);

}  // namespace snug::pt2
