#include "snug/train/loop/trainer_impl.h"

#include <algorithm>

#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/token_fields.h"
#include "snug/train/files/adapters.h"
#include "snug/train/loop/input_checks.h"

namespace snug {
namespace {

std::deque<Executor> make_executors(const Startup& startup) {
  const PlanImpl& plan = PlanImpl::of(startup.plan);
  std::deque<Executor> executors;
  for (size_t variant = 0; variant < plan.variant_count(); ++variant)
    executors.emplace_back(*startup.backend, plan.step_of(variant), startup.host.get(),
                           variant == 0 ? nullptr : &executors.front());
  return executors;
}

// The names of the loss's parts, in their order. Training and evaluation may have different ones.
std::vector<std::string> loss_parts_in(const Program& program) {
  std::vector<std::string> names;
  for (const State& state : program.graph->states()) {
    if (state.role == Role::control && state.name.starts_with(kLossPart))
      names.push_back(state.name.substr(kLossPart.size()));
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

Trainer::Impl::Impl(Startup started, uint64_t seed)
    : startup(std::move(started)),
      peers(peers_of(startup.device)),
      plan(PlanImpl::of(startup.plan).step),
      executors(make_executors(startup)),
      io(*startup.backend, executor(), plan, peers),
      position{.seed = seed},
      batch_feed_(*startup.backend, executor(), whole(), Role::batch_inbox),
      piece_feed_(*startup.backend, executor(), whole(), Role::piece_inbox) {
  for (size_t v = 0; v < executors.size(); ++v) fields.push_back(fields_of(whole().step_of(v)));
  if (const std::optional<Optimizer>& optimizer = whole().request.optimizer) {
    Region report = plan.find(Role::control, kStepReport)->region();
    for (size_t v = 0; v < executors.size(); ++v)
      report.bytes = std::max(report.bytes, whole().step_of(v).find(Role::control, kStepReport)->held_bytes());
    paces = std::make_unique<PaceFeed>(*startup.backend, executor(), plan, *optimizer);
    const bool scaling = whole().request.precision() == DType::f16;
    results = std::make_unique<StepResults>(*startup.backend, executor().memory(report), scaling, peers);
  }
}

void Trainer::Impl::initialise(const std::optional<SafetensorsFile>& weights, const TrainerOptions& options) {
  const NamedSlots given = weights ? match_weights(*weights, plan, options) : NamedSlots();
  for (const auto& [name, slot] : all_weight_slots(plan)) {
    if (std::ranges::find(given, slot, &NamedSlots::value_type::second) != given.end()) continue;
    io.initialise(*slot, options.seed);
    const bool of_adapter =
        slot->tuning == Tuning::adapter || (slot->tuning == Tuning::plain && !options.adapter.empty());
    if (weights && !of_adapter) new_weights.push_back(name);
  }
  for (const Slot& slot : plan.slots) {
    if (slot.role == Role::control || slot.role == Role::constant) io.initialise(slot, options.seed);
  }
  if (weights) read_slots(*weights, given, io);
  if (!options.adapter.empty()) {
    const SafetensorsFile adapter(options.adapter);
    read_slots(adapter, match_adapters(adapter, plan), io);
  }
  provenance.start = options.weights;
  const Lora& lora = whole().request.options.lora;
  provenance.lora_alpha = lora.alpha > 0 ? lora.alpha : lora.scale() * static_cast<double>(lora.rank);
  provenance.base_in_nf4 = whole().request.options.frozen == Frozen::nf4;
  provenance.base_checksum = checksum_of_base(plan, weights, given, options.seed);
  if (!options.adapter.empty()) check_base(options.adapter, options.weights, provenance.base_checksum);
}

void Trainer::Impl::run_batch(const Batch& batch, Phase body, bool update, const Runner& run) {
  PieceInfo piece = locate(batch, body);
  const Slot* mixing = body == Phase::piece ? plan.find(Role::input, kMixShare) : nullptr;
  const Mix mix = mixing ? Mix::draw(mixing->init.amount, random_key(piece.random_key, "mixup"), samples_) : Mix();
  try {
    batch_feed_.send(batch, variant, piece, mix, [&] { run(Phase::begin, true); });
    if (samples_ == 0) executor().sit_out(body);
    for (const int64_t size : split_batch(samples_, plan.piece_samples)) {
      piece.samples = size;
      piece_feed_.send(batch, variant, piece, mix, [&] { run(Phase::receive, true); });
      piece.first += size;
      run(body, piece.first == samples_);
    }
    if (update) paces->send(position.first_updates, [&] { run(Phase::update, true); });
  } catch (const std::exception& error) {
    // The others are among their collectives, where they cannot be told.
    peers.lose(error.what());
    if (peers.size() > 1) startup.backend->communicator().abandon();
    throw;
  }
}

Step Trainer::Impl::step(const Batch& batch, const Runner& run) {
  if (!results) reject("this plan only evaluates; make_plan makes one that trains");
  expect_own_weights();
  if (results->has_diverged()) explain_divergence(batch);
  run_batch(batch, Phase::piece, true, run);
  ++position.steps;
  if (!batch.empty()) provenance.note(batch.begin()->second.source);
  Step step(results->request(loss_parts_in(running().programs[Phase::update])), batch_samples_);
  step.tokens_ = batch_tokens_;
  return step;
}

Evaluation Trainer::Impl::evaluate(const Batch& batch) {
  run_batch(batch, Phase::evaluate, false, [&](Phase phase, bool last) { executor().run(phase, last); });
  Evaluation evaluation;
  if (const Slot* loss = plan.find(Role::control, kLoss)) evaluation.loss = io.read_array(*loss).values[0];
  for (const std::string& name : loss_parts_in(running().programs[Phase::evaluate]))
    evaluation.losses[name] = io.read_array(*running().find(Role::control, std::string(kLossPart) + name)).values[0];
  if (evaluation.losses.empty()) evaluation.losses[kLoss] = evaluation.loss;
  for (const Slot* output : running().slots_of(Role::output)) evaluation.outputs[output->name] = read_output(*output);
  const Slot* total = running().find(Role::control, "evaluation total 0");
  if (total && total->type.elements() == 1 && !running().find(Role::control, "evaluation total 1"))
    evaluation.denominator = io.read_array(*total).values[0];
  return evaluation;
}

void Trainer::Impl::use_average(bool use) {
  if (!results || whole().request.options.ema == 0) reject("the plan keeps no moving average; set PlanOptions::ema");
  if (use == uses_average_) return;
  const NamedSlots weights = weight_slots(plan);
  const NamedSlots averages = averaged_weight_slots(plan, io);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (averages[i] != weights[i]) io.exchange(*weights[i].second, *averages[i].second);
  }
  uses_average_ = use;
}

void Trainer::Impl::expect_own_weights() const {
  if (uses_average_) reject("the moving average is in the weights' place; call use_average(false) first");
}

const Slot& Trainer::Impl::find(std::initializer_list<Role> roles, const std::string& name, const char* kind) const {
  for (const Role role : roles) {
    if (const Slot* slot = running().find(role, name)) return *slot;
  }
  reject("the model has no {} named '{}'", kind, name);
}

Array Trainer::Impl::read_output(const Slot& slot) const {
  Array array = io.read_array(slot);
  if (slot.per_sample) {
    array.shape[0] = samples_;
    array.values.resize(element_count(array.shape));
  }
  return array;
}

PieceInfo Trainer::Impl::locate(const Batch& batch, Phase body) {
  struct Share {
    int64_t samples = 0;
    size_t variant = 0;
    int64_t tokens = 0;
  } own;
  try {
    own.variant = choose_variant(batch, fields);
    own.samples = check_batch(batch, fields[own.variant], plan);
    check_integers(batch, fields[own.variant], whole().input_uses[own.variant]);
    own.tokens = counted_tokens(batch);
  } catch (const InputError&) {
    std::rethrow_exception(peers.share(std::current_exception()));
  }
  PieceInfo piece{.samples = own.samples,
                  .random_key = random_bits(random_key(position.seed, "dropout"), position.steps)};
  const std::vector<Share> shares = peers.gather(body == Phase::piece ? "taking a step" : "evaluating", own);
  batch_tokens_ = 0;
  for (int rank = 0; rank < peers.size(); ++rank) {
    batch_tokens_ += shares[rank].tokens;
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

void Trainer::Impl::explain_divergence(const Batch& batch) {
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

}  // namespace snug
