#pragma once

#include "snug/cli/arguments.h"

namespace snug::cli {

/// Works out what --model and --weights name. A decoder's folder joins the known models and gives the weights, and
/// adapters give their settings and the weights under them. A command that `only_plans` needs no shard to be there.
void resolve_checkpoints(Arguments& arguments, bool only_plans);

/// `NamedModel::make` for the arguments' decoder, with the inputs that the data's rows need.
std::function<Model(const ModelSettings&)> decoder_for(const Arguments& arguments, const Data& data);

}  // namespace snug::cli
