#pragma once

#include <string>
#include <vector>

#include "snug/import/file/package.h"
#include "snug/import/import.h"
#include "snug/import/passes/passes.h"
#include "snug/runtime/ir/state.h"

namespace snug::pt2 {

/// An op that cannot be imported, and why.
struct Refusal {
  Statement statement;
  std::string reason;
  bool mixes_samples = false;
};

/// An exported graph after the passes, which the planner may trace at any size of micro-batch.
class ImportedGraph {
 public:
  ImportedGraph(ExportedGraph exported, const Package& package, ImportOptions options);

  /// `stops_training` is for a training graph that stands in for evaluation. Given `refusals`, it goes on past an op
  /// that fails, and its result then means nothing.
  ModelResult trace(const Scope& root, bool stops_training, std::vector<Refusal>* refusals = nullptr) const;

 private:
  using Values = std::map<int, Tensor>;

  void add_source(const Source& source, const Package& package);
  Tensor declare_input(const Scope& root, const Source& source) const;
  void write_buffers(Graph& graph, const Values& values, bool stops_training) const;
  ModelResult results(const Scope& root, const Values& values) const;

  ExportedGraph exported_;
  ImportOptions options_;
  std::vector<std::pair<int, State>> states_;  // with the value that each is, or -1 for one that is only saved
  Constants constants_;
};

}  // namespace snug::pt2
