#pragma once

#include "snug/cli/arguments.h"

// A model in a .pt2 file, whose shapes and classes the file has fixed.
namespace snug::cli {

bool names_exported_model(const std::string& model);

/// Adds the model to the known ones, and fills `arguments.exported`. Refuses the options that contradict the file.
void adopt_exported(Arguments& arguments);

/// Throws InputError if the data has more classes than the model.
int64_t classes_of_exported(const Arguments& arguments, const Data& data);

std::function<Model(const ModelSettings&)> exported_with_loss(const Arguments& arguments,
                                                              const CrossEntropyOptions& loss);

}  // namespace snug::cli
