#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "snug/import/file/program.h"
#include "snug/import/file/stored.h"

namespace snug::pt2 {

struct ExportedGraph {
  Program program;
  std::map<int, Stored> stored;                                 // by value, for each source but the inputs
  std::map<std::string, std::vector<std::string>> other_names;  // of each tied tensor
};

/// The model at one shape of its inputs.
struct ExportedShape {
  ExportedGraph training;
  std::optional<ExportedGraph> evaluation;
};

/// All that an archive holds, under the names that users see. Tied weights have one name.
struct Package {
  std::string file;
  std::vector<ExportedShape> shapes;
  bool weights_given = false;  // the caller sets the parameters that the file leaves empty
};

Package read_package(const std::filesystem::path& path);
/// An archive of one graph whose inputs have no batch.
ExportedGraph read_function(const std::filesystem::path& path);

}  // namespace snug::pt2
