#include "snug/train/loop/trainer.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "snug/planner/cost_model.h"
#include "snug/planner/plan_impl.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/feed.h"
#include "snug/train/data/layout.h"
#include "snug/train/files/state_file.h"
#include "snug/train/loop/input_checks.h"
#include "snug/train/loop/startup.h"
#include "snug/train/loop/step_results.h"
#include "snug/train/loop/trainer_files.h"

namespace snug {
namespace {

std::deque<Executor> make_executors(Backend& backend, const PlanImpl& plan) {
  std::deque<Executor> executors;
  for (size_t variant = 0; variant < plan.variant_count(); ++variant)
    executors.emplace_back(backend, plan.step_of(variant), variant == 0 ? nullptr : &executors.front());
  return executors;
}

void check_weight_names(const StepPlan& plan) {
  for (const auto& [name, slot] : weight_slots(plan)) {
    if (name == "__metadata__" || name.starts_with(kStatePrefix))
      reject("a weight cannot be named '{}': saved files use that name for something else", name);
  }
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

class Trainer::Impl {
 public:
  using Runner = std::function<void(Phase, bool last)>;

  Impl(Startup started, uint64_t seed)
      : startup(std::move(started)),
        peers(peers_of(startup.device)),
        plan(PlanImpl::of(startup.plan).step),
        executors(make_executors(*startup.backend, whole())),
        io(*startup.backend, executor(), plan, peers),
        position{.seed = seed},
        batch_feed_(*startup.backend, executor(), whole(), Role::batch_inbox),
        piece_feed_(*startup.backend, executor(), whole(), Role::piece_inbox) {
    for (size_t v = 0; v < executors.size(); ++v) fields.push_back(fields_of(whole().step_of(v)));
    if (const Slot* report = plan.find(Role::control, kStepReport)) {
      const bool scaling = whole().request.precision() == DType::f16;
      results.emplace(*startup.backend, executor().memory(report->region()), scaling, peers);
    }
  }

  void initialise(const std::optional<SafetensorsFile>& weights, const TrainerOptions& options) {
    const NamedSlots given = weights ? match_weights(*weights, plan, options) : NamedSlots();
    for (const auto& [name, slot] : weight_slots(plan)) {
      if (std::ranges::find(given, slot, &NamedSlots::value_type::second) != given.end()) continue;
      io.initialise(*slot, options.seed);
      if (weights) new_weights.push_back(name);
    }
    for (const Slot& slot : plan.slots) {
      if (slot.role == Role::control || slot.role == Role::constant) io.initialise(slot, options.seed);
    }
    if (weights) read_slots(*weights, given, io);
    provenance.start = options.weights;
  }

  const PlanImpl& whole() const { return PlanImpl::of(startup.plan); }
  // These are of the last batch's variant.
  const StepPlan& running() const { return whole().step_of(variant); }
  Executor& executor() { return executors[variant]; }

  // Runs begin, then `body` for each piece, and then the update if asked.
  void run_batch(const Batch& batch, Phase body, bool update, const Runner& run) {
    PieceInfo piece = locate(batch, body);
    try {
      batch_feed_.send(batch, variant, piece, [&] { run(Phase::begin, true); });
      if (samples_ == 0) executor().sit_out(body);
      for (const int64_t size : split_batch(samples_, plan.piece_samples)) {
        piece.samples = size;
        piece_feed_.send(batch, variant, piece, [&] { run(Phase::receive, true); });
        piece.first += size;
        run(body, piece.first == samples_);
      }
      if (update) run(Phase::update, true);
    } catch (const std::exception& error) {
      // The others are among their collectives, where they cannot be told.
      peers.lose(error.what());
      if (peers.size() > 1) startup.backend->communicator().abandon();
      throw;
    }
  }

  Step step(const Batch& batch, const Runner& run) {
    if (!results) reject("this plan only evaluates; make_plan makes one that trains");
    if (results->has_diverged()) explain_divergence(batch);
    run_batch(batch, Phase::piece, true, run);
    ++position.steps;
    if (!batch.empty()) provenance.note(batch.begin()->second.source);
    return {results->request(), batch_samples_};
  }

  Evaluation evaluate(const Batch& batch) {
    run_batch(batch, Phase::evaluate, false, [&](Phase phase, bool last) { executor().run(phase, last); });
    Evaluation evaluation;
    if (const Slot* loss = plan.find(Role::control, kLoss)) evaluation.loss = io.read_array(*loss).values[0];
    for (const Slot* output : running().slots_of(Role::output)) evaluation.outputs[output->name] = read_output(*output);
    const Slot* total = running().find(Role::control, "evaluation total 0");
    if (total && total->type.elements() == 1 && !running().find(Role::control, "evaluation total 1"))
      evaluation.denominator = io.read_array(*total).values[0];
    return evaluation;
  }

  const Slot& find(std::initializer_list<Role> roles, const std::string& name, const char* kind) const {
    for (const Role role : roles) {
      if (const Slot* slot = running().find(role, name)) return *slot;
    }
    reject("the model has no {} named '{}'", kind, name);
  }

  // An output with one entry for each sample is cut to the last batch's.
  Array read_output(const Slot& slot) const {
    Array array = io.read_array(slot);
    if (slot.per_sample) {
      array.shape[0] = samples_;
      array.values.resize(element_count(array.shape));
    }
    return array;
  }

  std::mutex mutex;
  Startup startup;
  Peers& peers;
  const StepPlan& plan;  // the first variant's, which serves for all that they share
  size_t variant = 0;
  std::deque<Executor> executors;
  SlotIo io;
  std::vector<std::vector<Field>> fields;
  Position position;
  Provenance provenance;
  std::vector<std::string> new_weights;
  std::optional<StepResults> results;

 private:
  // Checks this rank's share of a batch, and learns from the others where it lies in the whole.
  PieceInfo locate(const Batch& batch, Phase body) {
    struct Share {
      int64_t samples = 0;
      size_t variant = 0;
    } own;
    try {
      own.variant = choose_variant(batch, fields);
      own.samples = check_batch(batch, fields[own.variant], plan);
      check_integers(batch, fields[own.variant], whole().input_uses[own.variant]);
    } catch (const InputError&) {
      std::rethrow_exception(peers.share(std::current_exception()));
    }
    PieceInfo piece{.samples = own.samples,
                    .random_key = random_bits(random_key(position.seed, "dropout"), position.steps)};
    const std::vector<Share> shares = peers.gather(body == Phase::piece ? "taking a step" : "evaluating", own);
    for (int rank = 0; rank < peers.size(); ++rank) {
      if (shares[rank].variant != shares[0].variant) reject("rank {}'s batch is of another shape than rank 0's", rank);
      if (rank == peers.rank()) piece.rank_first = piece.batch_samples;
      piece.batch_samples += shares[rank].samples;
    }
    if (piece.batch_samples == 0) reject("the batch is empty on every rank");
    variant = own.variant;
    samples_ = own.samples;
    batch_samples_ = piece.batch_samples;
    return piece;
  }

  [[noreturn]] void explain_divergence(const Batch& batch) {
    std::string culprit;
    run_batch(batch, Phase::piece, false, [&](Phase phase, bool last) {
      const std::string found = executor().find_non_finite(phase, last);
      if (culprit.empty() && !found.empty()) culprit = phase == Phase::receive ? "the batch itself" : "'" + found + "'";
    });
    const std::vector<std::string> culprits = peers.exchange("looking for a NaN", culprit);
    const auto named = std::ranges::find_if_not(culprits, &std::string::empty);
    if (named != culprits.end()) culprit = *named;
    fail("training stopped, as several steps in a row were not finite{}{}",
         culprit.empty() ? "" : ": the first NaN or infinity comes from ", culprit);
  }

  Feed batch_feed_;
  Feed piece_feed_;
  int64_t samples_ = 0;  // of the last batch: this rank's, and all
  int64_t batch_samples_ = 0;
};

TrainerFiles::TrainerFiles(Trainer& trainer)
    : mutex(alive(trainer.impl_).mutex),
      io(trainer.impl_->io),
      provenance(trainer.impl_->provenance),
      variants(trainer.impl_->fields) {}

float Step::loss() const { return pending_->get().loss; }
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
  for (const auto& [name, slot] : weight_slots(alive(impl_).plan)) names.push_back(name);
  return names;
}

Array Trainer::weight(const std::string& name) const {
  const Turn self(impl_);
  return self->io.read_array(self->find({Role::parameter, Role::statistic}, name, "weight"));
}

void Trainer::set_weight(const std::string& name, std::span<const float> values) {
  const Turn self(impl_);
  const Slot& slot = self->find({Role::parameter, Role::statistic}, name, "weight");
  if (std::ssize(values) != slot.type.elements()) {
    reject("{}: {} values do not fill the shape {}", name, values.size(), to_string(slot.type.shape));
  }
  self->io.write_alike(name, [&] {
    self->io.write(slot, [&](int64_t first, int64_t count, void* target) {
      cpu::convert(&values[first], DType::f32, target, slot.type.host_dtype(), count);
    });
  });
}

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

void Trainer::load_weights(const std::filesystem::path& path) {
  const Turn self(impl_);
  self->io.write_alike("weights", [&] {
    const SafetensorsFile file(path);
    read_slots(file, match_all_weights(file, self->plan), self->io);
  });
}

void Trainer::save_weights(const std::filesystem::path& path, const WeightsInfo& info) const {
  const Turn self(impl_);
  write_slots(path, {{weight_slots(self->plan)}}, to_metadata(self->provenance.complete(info, self->fields)), self->io);
}

const std::vector<std::string>& Trainer::new_weights() const { return alive(impl_).new_weights; }

void Trainer::save_state(const std::filesystem::path& path, const WeightsInfo& info, const std::string& notes) const {
  const Turn self(impl_);
  write_state(path, PlanImpl::of(plan()), {self->position.steps, self->position.seed, notes},
              self->provenance.complete(info, self->fields), self->io);
}

std::string Trainer::load_state(const std::filesystem::path& path, const WeightsInfo& info) {
  const Turn self(impl_);
  self->io.write_alike("a state", [&] {
    self->position = read_state(path, PlanImpl::of(plan()), self->provenance.complete(info, self->fields), self->io);
  });
  return self->position.notes;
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
