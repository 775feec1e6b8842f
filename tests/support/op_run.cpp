#include "snug/runtime/ir/graph.h"
#include "snug/runtime/random.h"
#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

Model model_of(const OpCase& op) {
  return Model([&op](const Scope& s) {
    Values inputs;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const std::string name = "x" + std::to_string(i);
      const Value x = s.input(name, op.inputs[i]);
      inputs.push_back(cast(x + s.parameter(name, x.shape(), {}), Graph::of(x).settings.precision));
    }
    const Value y = op.build(s, inputs);
    const Shape shape = y.shape();
    const Value probe = samples_of(y) == Samples::leading_axis ? s.input("probe", {shape.begin() + 1, shape.end()})
                                                               : s.parameter("probe", shape, Init::normal(1));
    return ModelResult{{{"y", y}}, {{"loss", sum(cast(y, DType::f32) * probe)}}};
  });
}

bool is_statistic(const std::string& name) {
  return name.find(".running_") != std::string::npos || name.ends_with("_tracked");
}

}  // namespace

Plan OpRun::plan(const OpCase& op, const Device& device, Precision precision, bool rewrite) {
  return make_plan(model_of(op), Sgd{.lr = 0}, device,
                   {.batch = op.batch,
                    .precision = precision,
                    .rewrite = rewrite,
                    .fold = Fold::always,
                    .freeze_norm = op.freeze_norm,
                    .watch = {"y"},
                    .loss_scale = 4,
                    .check = true});
}

OpRun::OpRun(const OpCase& op, const Device& device, Precision precision, bool rewrite)
    : batch(op.batch), trainer(plan(op, device, precision, rewrite), device) {
  for (const std::string& name : trainer.weight_names()) {
    if (!is_statistic(name)) parameters.push_back(name);
    if (name.find("bn") == std::string::npos || name.ends_with("_tracked")) continue;
    // Ones and zeros would hide a missing factor or term.
    std::vector<float> values = trainer.weight(name).values;
    for (size_t i = 0; i < values.size(); ++i) values[i] += random_uniform(random_key(0, name), i) - 0.5F;
    if (name.ends_with("weight")) values[1] = -values[1];
    trainer.set_weight(name, values);
  }
}

Tensors OpRun::results(int64_t samples) {
  trainer.step(OwnedBatch::random(trainer.fields(), samples, 1));
  Tensors results{{"y", trainer.watched("y").values}};
  for (const std::string& name : trainer.weight_names()) {
    results[is_statistic(name) ? name : "grad " + name] =
        (is_statistic(name) ? trainer.weight(name) : trainer.gradient(name)).values;
  }
  return results;
}

float OpRun::loss() { return trainer.step(OwnedBatch::random(trainer.fields(), batch, 1)).loss(); }

}  // namespace snug::testing
