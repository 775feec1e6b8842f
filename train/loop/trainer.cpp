#include "snug/train/loop/trainer.h"

#include <algorithm>
#include <mutex>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/planner/cost_model.h"
#include "snug/planner/plan_impl.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/train/files/adapters.h"
#include "snug/train/files/state_file.h"
#include "snug/train/loop/input_checks.h"
#include "snug/train/loop/trainer_impl.h"

namespace snug {
namespace {

void check_weight_names(const StepPlan& plan) {
  for (const auto& [name, slot] : all_weight_slots(plan)) {
    if (name == "__metadata__" || name.starts_with(kStatePrefix))
      reject("a weight cannot be named '{}': saved files use that name for something else", name);
  }
}

void fill_slot(const SlotIo& io, const Slot& slot, std::span<const float> values) {
  if (std::ssize(values) != slot.type.elements()) {
    reject("{}: {} values do not fill the shape {}", slot.name, values.size(), to_string(slot.type.shape));
  }
  io.write_alike(slot.name, [&] {
    io.write(slot, [&](int64_t first, int64_t count, void* target) {
      cpu::convert(&values[first], DType::f32, target, slot.type.host_dtype(), count);
    });
  });
}

Role role_of_optimizer_state(const std::string& name) { return name == kUpdates ? Role::control : Role::optimizer; }

// For "fc.weight.step", which has no slot, the parameter's name.
std::optional<std::string> owner_of_step_count(const StepPlan& plan, const std::string& name) {
  std::string owner = name.substr(0, name.rfind('.'));
  if (!name.ends_with(".step") || plan.find(Role::optimizer, name) || !plan.find(Role::parameter, owner)) return {};
  return owner;
}

// For what never changes.
template <typename Impl>
Impl& alive(const std::unique_ptr<Impl>& impl) {
  if (!impl) reject("this Trainer has been moved from");
  return *impl;
}

// The trainer, for one thread at a time.
template <typename Impl>
class Turn {
 public:
  explicit Turn(const std::unique_ptr<Impl>& impl) : impl_(alive(impl)), lock_(impl_.mutex) {}
  Impl* operator->() const { return &impl_; }

 private:
  Impl& impl_;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace

TrainerFiles::TrainerFiles(Trainer& trainer)
    : mutex(alive(trainer.impl_).mutex),
      io(trainer.impl_->io),
      provenance(trainer.impl_->provenance),
      position(trainer.impl_->position),
      variants(trainer.impl_->fields) {}

float Step::loss() const { return pending_->get().loss; }
std::map<std::string, float> Step::losses() const { return pending_->losses(); }
float Step::gradient_norm() const { return pending_->get().gradient_norm; }
float Step::learning_rate() const { return pending_->get().learning_rate; }
float Step::loss_scale() const { return pending_->get().loss_scale; }
bool Step::skipped() const { return pending_->get().skipped != 0; }

Trainer::Trainer(const Plan& plan, const Device& device, const TrainerOptions& options) {
  check_weight_names(PlanImpl::of(plan).step);
  Peers& peers = peers_of(device);
  peers.agree("starting", fmt::format("seed {}", options.seed));
  std::optional<SafetensorsFile> weights;
  peers.together("starting", [&] {
    if (!options.weights.empty()) match_weights(weights.emplace(options.weights), PlanImpl::of(plan).step, options);
    if (!options.adapter.empty()) match_adapters(SafetensorsFile(options.adapter), PlanImpl::of(plan).step);
  });
  peers.together("starting", [&] { impl_ = std::make_unique<Impl>(start_up(plan, device), options.seed); });
  impl_->io.write_alike("weights", [&] { impl_->initialise(weights, options); });
  *PlanImpl::of(plan).has_trainer = *impl_->whole().has_trainer = true;
}

Trainer::Trainer(Trainer&& other) noexcept = default;
Trainer& Trainer::operator=(Trainer&& other) noexcept = default;
Trainer::~Trainer() = default;

Step Trainer::step(const Batch& batch) {
  const Turn self(impl_);
  return self->step(batch, [&](Phase phase, bool last) { self->executor().run(phase, last); });
}

std::vector<OpProfile> Trainer::profile_step(const Batch& batch) {
  const Turn self(impl_);
  if (self->plan.guarded) reject("a plan in the checking mode cannot be profiled");
  std::vector<OpProfile> profile;
  self->step(batch, [&](Phase phase, bool last) {
    const Program& program = self->running().programs[phase];
    const auto [seconds, waiting] = self->executor().time(phase, last);
    const bool meets = last && !program.collectives.empty();
    if (meets || !program.transfers.empty())
      profile.push_back({.op = meets ? "wait_for_ranks" : "wait_for_transfers", .ms = 1e3 * waiting});
    for (size_t i = 0; i < seconds.size(); ++i) {
      const Node& node = program.graph->nodes()[program.launches[i].node];
      profile.push_back({node.scope, std::string(node.op->name()), 1e3 * seconds[i], traffic_bytes(node),
                         node.op->flops(), 1e3 * ceiling_seconds(node, PlanImpl::of(plan()).request.device)});
    }
  });
  return profile;
}

Evaluation Trainer::evaluate(const Batch& batch) { return Turn(impl_)->evaluate(batch); }

std::map<std::string, Array> Trainer::predict(Batch batch) {
  const Turn self(impl_);
  const size_t variant = choose_variant(batch, self->fields);
  const FilledBatch filled(std::move(batch), self->fields[variant], self->whole().input_uses[variant]);
  std::map<std::string, Array> outputs = self->evaluate(filled.batch).outputs;
  for (const std::string& name : filled.meaningless) outputs.erase(name);
  return outputs;
}

std::vector<std::string> Trainer::weight_names() const {
  std::vector<std::string> names;
  for (const auto& [name, slot] : all_weight_slots(alive(impl_).plan)) names.push_back(name);
  return names;
}

Array Trainer::weight(const std::string& name) const {
  const Turn self(impl_);
  return self->io.read_array(self->find({Role::parameter, Role::statistic}, name, "weight"));
}

void Trainer::set_weight(const std::string& name, std::span<const float> values) {
  const Turn self(impl_);
  fill_slot(self->io, self->find({Role::parameter, Role::statistic}, name, "weight"), values);
}

Array Trainer::optimizer_state(const std::string& name) const {
  if (const auto owner = owner_of_step_count(alive(impl_).plan, name)) {
    Array count = optimizer_state(kUpdates);
    const Turn self(impl_);
    const auto first = self->position.first_updates.find(*owner);
    if (first != self->position.first_updates.end()) count.values[0] -= static_cast<float>(first->second);
    return count;
  }
  const Turn self(impl_);
  return self->io.read_array(self->find({role_of_optimizer_state(name)}, name, "optimizer state"));
}

void Trainer::set_optimizer_state(const std::string& name, std::span<const float> values) {
  if (const auto owner = owner_of_step_count(alive(impl_).plan, name)) {
    const float updates = optimizer_state(kUpdates).values[0];
    const bool possible = values.size() == 1 && values[0] >= 0 && values[0] <= updates;
    if (!possible) reject("{} must be one number from 0 to 'updates', which is {}", name, updates);
    const Turn self(impl_);
    self->position.first_updates[*owner] = static_cast<int64_t>(updates - values[0]);
    if (values[0] == updates) self->position.first_updates.erase(*owner);
    self->paces->touch();
    return;
  }
  const Turn self(impl_);
  fill_slot(self->io, self->find({role_of_optimizer_state(name)}, name, "optimizer state"), values);
}

void Trainer::set_group(const ParameterGroup& changes) {
  const Turn self(impl_);
  if (!self->paces) reject("this plan only evaluates, so it has no optimizer");
  self->paces->change(changes);
}

void Trainer::use_average(bool use) { Turn(impl_)->use_average(use); }

Array Trainer::gradient(const std::string& name) const {
  const Turn self(impl_);
  Array array = self->io.read_array(self->find({Role::gradient}, name, "trained parameter"));
  PendingStep* last = self->results->latest();
  if (!last) reject("there is no gradient before the first step");
  for (float& value : array.values) value /= last->get().loss_scale;
  return array;
}

Array Trainer::watched(const std::string& name) const {
  const Turn self(impl_);
  const std::vector<std::string>& names = PlanImpl::of(plan()).request.options.watch;
  if (std::find(names.begin(), names.end(), name) == names.end()) reject("'{}' is not in PlanOptions::watch", name);
  return self->read_output(self->find({Role::output}, name, "output"));
}

void Trainer::load_weights(const std::filesystem::path& path, const Prefixes& prefixes) {
  const Turn self(impl_);
  self->io.write_alike("weights", [&] {
    const SafetensorsFile file(path);
    read_slots(file, match_all_weights(file, self->plan, prefixes), self->io);
  });
}

void Trainer::save_weights(const std::filesystem::path& path, const WeightsInfo& info) const {
  const Turn self(impl_);
  write_slots(path, {{under_every_name(self->plan, weight_slots(self->plan, weights_prefix(self->plan)))}},
              to_metadata(self->provenance.complete(info, self->fields)), self->io);
}

void Trainer::save_merged(const std::filesystem::path& path, const std::filesystem::path& adapter,
                          const WeightsInfo& info) const {
  const Turn self(impl_);
  WeightsInfo whole = self->provenance.complete(info, self->fields);
  whole.lora_alpha = 0;
  write_merged(path, PlanImpl::of(plan()), adapter, to_metadata(whole), self->io);
}

const std::vector<std::string>& Trainer::new_weights() const { return alive(impl_).new_weights; }

void Trainer::save_state(const std::filesystem::path& path, const WeightsInfo& info, const std::string& notes) const {
  const Turn self(impl_);
  self->expect_own_weights();
  write_state(path, PlanImpl::of(plan()),
              {self->position.steps, self->position.seed, notes, self->position.first_updates},
              self->provenance.complete(info, self->fields), self->io);
}

std::string Trainer::load_state(const std::filesystem::path& path, const WeightsInfo& info) {
  const Turn self(impl_);
  self->expect_own_weights();
  self->io.write_alike("a state", [&] {
    self->position = read_state(path, PlanImpl::of(plan()), self->provenance.complete(info, self->fields), self->io);
  });
  self->paces->touch();
  return self->position.notes;
}

void Trainer::carry_on_from(const std::filesystem::path& state) {
  const Turn self(impl_);
  self->expect_own_weights();
  self->io.write_alike("a state", [&] { self->position = carry_state_over(state, PlanImpl::of(plan()), self->io); });
  self->paces->touch();
}

int64_t Trainer::steps() const { return Turn(impl_)->position.steps; }
uint64_t Trainer::seed() const { return Turn(impl_)->position.seed; }
const Plan& Trainer::plan() const { return alive(impl_).startup.plan; }
const Device& Trainer::device() const { return alive(impl_).startup.device; }
size_t Trainer::variant_count() const { return alive(impl_).fields.size(); }

const std::vector<Field>& Trainer::fields(size_t variant) const {
  if (variant >= variant_count()) reject("the model's variants are 0 to {}, not {}", variant_count() - 1, variant);
  return alive(impl_).fields[variant];
}

int64_t Trainer::batch_size() const { return alive(impl_).plan.batch; }

MemoryUse Trainer::memory() const {
  const Turn self(impl_);
  const Startup& startup = self->startup;
  const PlanSummary summary = startup.plan.summary();
  return {summary.budget_bytes, summary.peak_bytes, startup.backend->used_bytes(), startup.backend->peak_bytes(),
          startup.device.free_bytes()};
}

}  // namespace snug
