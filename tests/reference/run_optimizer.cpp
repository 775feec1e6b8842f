// Reads an optimizer's settings, weights and each step's gradients as JSON, and prints the weights that it ends with.

#include <nlohmann/json.hpp>

#include <iostream>

#include "tests/support/fixtures.h"

using namespace snug;
using namespace snug::testing;
using Json = nlohmann::json;

namespace {

template <typename Settings>
Optimizer completed(Settings settings, const Json& job) {
  settings.lr = job.at("lr");
  settings.weight_decay = job.at("weight_decay");
  settings.clip = job.at("clip");
  const int64_t warmup = job.at("warmup");
  settings.schedule.warmup_steps = warmup;
  if (job.at("schedule") == "cosine") settings.schedule = Schedule::cosine(job.at("period"), warmup);
  if (job.at("schedule") == "step") settings.schedule = Schedule::step(job.at("period"), job.at("factor"), warmup);
  for (const auto& [prefix, group] : job.at("groups").items()) {
    const auto get = [&own = group](const char* key) {
      return own.contains(key) ? std::optional(own.at(key).template get<double>()) : std::nullopt;
    };
    settings.groups.push_back({prefix, get("lr"), get("weight_decay")});
  }
  return settings;
}

Optimizer optimizer_of(const Json& job) {
  if (job.contains("momentum")) return completed(Sgd{.momentum = job["momentum"], .nesterov = job.at("nesterov")}, job);
  if (job.at("coupled")) return completed(Adam(), job);
  return completed(AdamW{.beta1 = job.at("betas")[0], .beta2 = job.at("betas")[1], .epsilon = job.at("eps")}, job);
}

}  // namespace

int main() {
  const Json job = Json::parse(std::cin);
  const Tensors start = job.at("weights");
  // The input of a parameter's name is its gradient.
  const Model model = loss_model([&](const Scope& s) {
    Value loss;
    for (const auto& [name, values] : start) {
      const Shape shape{std::ssize(values)};
      const Value part = sum(s.input(name, shape) * s.parameter(name, shape, Init::values(values)));
      loss = loss ? loss + part : part;
    }
    return loss;
  });
  const Device device = open_device(job.at("device").get<std::string>());
  // FP16 only brings in the loss scale, as this model computes in FP32.
  Trainer trainer(make_plan(model, optimizer_of(job), device, {.batch = 1, .precision = Precision::fp16}), device);
  for (const Tensors& gradients : job.at("gradients").get<std::vector<Tensors>>()) {
    OwnedBatch batch;
    for (const auto& [name, values] : gradients) batch.floats(name, {1, std::ssize(values)}, values);
    trainer.step(batch);
  }
  std::cout << Json(weights_of(trainer)) << '\n';
}
