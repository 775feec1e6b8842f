#include "snug/cli/exported.h"

#include <algorithm>
#include <utility>

#include "snug/cli/predict.h"
#include "snug/cli/values.h"
#include "snug/import/import.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"
#include "snug/train/files/safetensors.h"

namespace snug::cli {
namespace {

bool data_names(const Arguments& a, const std::string& input) {
  const std::string& file = predicts_tensors(a) ? a.files[0] : a.data;
  std::error_code ignored;
  return std::filesystem::is_regular_file(file, ignored) && SafetensorsFile(file).entries().contains(input);
}

// The first input is the one that pictures and synthetic data fill.
void describe_variant(const Model& variant, const Arguments& a, Exported& exported) {
  Graph graph({.samples = 2, .training = false});
  const ModelResult result = variant(graph.root());
  exported.has_loss = result.losses.size() > 1 || result.losses.at(0).name == "loss";
  const State* first = nullptr;
  for (const State& state : graph.states()) {
    if (state.role != Role::input || state.name == kPieceInfo) continue;
    if (state.name == "labels" && state.labels) exported.classes = state.labels->classes;
    if (state.name != "labels" && (!first || state.name == "inputs")) first = &state;
  }
  if (!first) reject("'{}' takes no input but the labels", a.model);
  const Shape& shape = first->type.shape;
  exported.takes_tokens = first->type.dtype == DType::i32;
  exported.sizes.push_back(shape.size() == 4 ? Size2(shape[2], shape[3]) : exported.takes_tokens ? shape.back() : 0);
  // A tensor file gives its "input_ids" under either name.
  if (first->name == "input_ids" || !data_names(a, first->name)) exported.input_names[first->name] = "inputs";
}

}  // namespace

bool names_exported_model(const std::string& model) {
  const std::filesystem::path kind = std::filesystem::path(model).extension();
  return kind == ".pt2" || kind == ".pt" || kind == ".pth";
}

void adopt_exported(Arguments& a) {
  Model model = import_model(a.model);
  a.model = std::filesystem::canonical(a.model);
  Exported exported;
  for (const Model& variant : model.variants()) describe_variant(variant, a, exported);
  if (a.typed.contains("--size") && parse_sizes(a.size) != exported.sizes)
    reject("--size is {}, but '{}' was exported for another; export it again for that size", a.size, a.model);
  if (a.typed.contains("--classes") && a.classes != exported.classes)
    reject("--classes does not apply to '{}', which was exported with {}", a.model, exported.classes);
  if (a.byte_images) reject("--byte-images does not apply to '{}', whose file sets its inputs' types", a.model);
  for (const char* option : {"--label-smoothing", "--class-weights"}) {
    if (exported.has_loss && a.typed.contains(option))
      reject("{} does not apply to '{}', which computes its own loss", option, a.model);
  }
  a.known.models.push_back({.name = a.model,
                            .make = [model = std::move(model)](const ModelSettings&) { return model; },
                            .takes_tokens = exported.takes_tokens});
  a.exported = exported;
}

int64_t classes_of_exported(const Arguments& arguments, const Data& data) {
  const int64_t classes = arguments.exported.value_or(Exported()).classes;
  int64_t needed = 1;
  for (const auto& part : {data.train, data.held_out}) needed = std::max(needed, part ? part->classes() : 0);
  if (classes > 0 && classes < needed) {
    reject("the data has labels up to {}, but '{}' has {} classes; export it with {}", needed - 1, arguments.model,
           classes, needed);
  }
  return classes > 0 ? classes : needed;
}

std::function<Model(const ModelSettings&)> exported_with_loss(const Arguments& arguments,
                                                              const CrossEntropyOptions& loss) {
  Model model = import_model(arguments.model, {loss, arguments.exported.value_or(Exported()).input_names});
  return [model = std::move(model)](const ModelSettings&) { return model; };
}

}  // namespace snug::cli
