#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "snug/cli/predict.h"
#include "snug/planner/plan_impl.h"
#include "snug/runtime/atomic_file.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/loader.h"
#include "snug/train/data/tensor_file.h"
#include "snug/train/files/outputs.h"
#include "snug/train/files/safetensors.h"

namespace snug::cli {
namespace {

using Outputs = std::map<std::string, Array>;

// Calls `take` with each batch's outputs that have a part for each sample.
void for_each_batch(const Arguments& arguments, const TensorInputs& inputs, Trainer& trainer,
                    const std::function<void(const Outputs&)>& take) {
  const StepPlan& plan = PlanImpl::of(trainer.plan()).step;
  for (Batch batch : Loader(inputs.samples, trainer, {.shuffle = false})) {
    std::erase_if(batch, [&](const auto& named) { return !inputs.holds(named.first); });
    Outputs outputs = trainer.predict(std::move(batch));
    std::erase_if(outputs, [&](const auto& named) { return !plan.find(Role::output, named.first)->per_sample; });
    if (outputs.empty()) reject("the model has no output for each sample, so it predicts nothing");
    for (const auto& [name, array] : outputs) expect_finite(arguments, "'" + arguments.files[0] + "'", array.values);
    take(outputs);
  }
}

// The outputs may be far larger than the budget, so each batch's go straight to their places in the file.
void save_outputs(const Arguments& arguments, const TensorInputs& inputs, Trainer& trainer) {
  AtomicFile file(arguments.out);
  std::map<std::string, Bytes> ends;
  for_each_batch(arguments, inputs, trainer, [&](const Outputs& outputs) {
    if (ends.empty()) {
      std::vector<std::pair<std::string, TensorType>> types;
      for (const auto& [name, array] : outputs)
        types.emplace_back(name, TensorType{array.shape}).second.shape[0] = inputs.samples->size();
      const std::string header = safetensors_header(types);
      file.write(std::as_bytes(std::span(header)));
      Bytes start = std::ssize(header);
      for (const auto& [name, type] : types) ends[name] = std::exchange(start, start + type.bytes());
    }
    for (const auto& [name, array] : outputs) {
      const std::span bytes = std::as_bytes(std::span(array.values));
      file.write_at(std::exchange(ends[name], ends[name] + std::ssize(bytes)), bytes);
    }
  });
  file.commit();
  const int64_t samples = inputs.samples->size();
  if (arguments.json) return print_json({{"samples", samples}, {"out", arguments.out}});
  print_line(fmt::format("Wrote the outputs for {} samples to '{}'", samples, printable(arguments.out)));
}

Answer list_outputs(const Outputs& outputs, int64_t sample, Json subject) {
  constexpr size_t kShown = 8;
  std::vector<std::string> parts;
  for (const auto& [name, array] : outputs) {
    const std::span<const float> values = part_of_sample(array, sample);
    subject["outputs"][name] = std::vector(values.begin(), values.end());
    parts.push_back(fmt::format("{} {:.5g}{}", printable(name),
                                fmt::join(values.first(std::min(kShown, values.size())), " "),
                                values.size() > kShown ? " ..." : ""));
  }
  return {fmt::to_string(fmt::join(parts, ", ")), std::move(subject)};
}

bool has_one_class_each(const Trainer& trainer) {
  const auto labels = std::ranges::find(trainer.fields(), "labels", &Field::name);
  const Slot* logits = PlanImpl::of(trainer.plan()).step.find(Role::output, "logits");
  return labels != trainer.fields().end() && labels->classes > 0 && logits && logits->type.rank() == 2;
}

}  // namespace

void predict_tensors(const Arguments& arguments, const Job& job) {
  if (arguments.overlay || arguments.least_score) reject("--overlay and --least-score apply only to pictures");
  const OutputClaim claim({arguments.out});
  spare_inputs({arguments.out}, {arguments.weights, arguments.files[0], arguments.model});
  const TensorInputs inputs = tensor_inputs(arguments.files[0]);
  Trainer trainer = trainer_to_score(job);
  print_note(job.device);
  if (!arguments.out.empty()) return save_outputs(arguments, inputs, trainer);
  const bool classifies = has_one_class_each(trainer);
  int64_t index = 0;
  for_each_batch(arguments, inputs, trainer, [&](const Outputs& outputs) {
    for (int64_t i = 0; i < outputs.begin()->second.shape[0]; ++i, ++index) {
      const Json subject{{"index", index}};
      const Answer answer = classifies && outputs.contains("logits")
                                ? name_classes(arguments, job, subject, part_of_sample(outputs.at("logits"), i))
                                : list_outputs(outputs, i, subject);
      arguments.json ? print_json(answer.json) : print_line(fmt::format("{}: {}", index, answer.text));
    }
  });
}

}  // namespace snug::cli
