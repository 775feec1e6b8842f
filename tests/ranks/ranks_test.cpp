// Every rank runs these tests together, and compares with one process that it runs beside them.
//
//   mpirun -n 3 snug_rank_tests DEVICE      or      snug_rank_tests DEVICE RANKS

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "snug/runtime/device_impl.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

std::string device_name;

class Ranks : public ::testing::Test {
 protected:
  static Trainer start(const Device& device, const Model& model, const Optimizer& optimizer, PlanOptions options) {
    if (options.precision == Precision::automatic) options.precision = Precision::fp32;
    return {make_plan(model, optimizer, device, options), device, {.seed = 3}};
  }

  /// This rank's samples, which come after those of the ranks before it.
  OwnedBatch share_of(OwnedBatch batch) const {
    const auto cut = [&](Shape& shape, auto& values) {
      const int64_t sample = element_count(shape) / shape[0];
      const int64_t most = (shape[0] + joined.ranks() - 1) / joined.ranks();
      const int64_t first = std::min(shape[0], most * joined.rank());
      shape[0] = std::min(most, shape[0] - first);
      values = {values.begin() + first * sample, values.begin() + (first + shape[0]) * sample};
    };
    for (auto& [name, array] : batch.float_tensors) cut(array.shape, array.values);
    for (auto& [name, labels] : batch.label_tensors) cut(labels.first, labels.second);
    return batch;
  }

  bool is_last() const { return joined.rank() + 1 == joined.ranks(); }
  std::string last_rank() const { return "rank " + std::to_string(joined.ranks() - 1); }
  bool all_have(const Tensors& tensors) const {
    std::string bytes;
    for (const auto& [name, values] : tensors)
      bytes.append(reinterpret_cast<const char*>(values.data()), 4 * values.size());
    return std::ranges::count(peers_of(joined).exchange("comparing", bytes), bytes) == joined.ranks();
  }

  Device joined = join_ranks(device_name, {.exclusive = true, .timeout_seconds = 120});
  Device alone = open_device(joined.name(), {.exclusive = true});
};

// Its large tensors divide evenly among no number of ranks. One is read through a cast, and one as it is. Its second
// loss has a denominator that needs another sum over the whole batch.
Model network(int64_t side = 5) {
  return Model([side](const Scope& s) {
    const Value inputs = s.input("inputs", {3, side, side});
    const Value labels = s.input("labels", {}, DType::i64);
    Value x = relu(batch_norm(s / "bn", conv2d(s / "first", inputs, {.channels = 23, .kernel = 3, .padding = 1})));
    x = flatten(global_avg_pool2d(relu(conv2d(s / "second", x, {.channels = 29, .kernel = 3}))));
    x = dropout(s / "drop", relu(linear(s / "wide", x, {.features = 151})), 0.25F);
    const Value logits = linear(s / "fc", x, {.features = 3});
    const Value table = s.parameter("table", {4099}, Init::normal(1));
    const Value centred = inputs - mean(inputs);
    const Value floats = cast(logits, DType::f32);
    const Value extra = sum(floats * floats) * mean(table * table) / sum(centred * centred);
    return ModelResult{{{"logits", logits}, {"total", sum(floats * floats)}},
                       {{"labels", cross_entropy(logits, labels, {.class_weights = {1, 2, 4}})}, {"extra", extra}}};
  });
}

// Of this process: the addresses that it accepts connections on, as the kernel lists them.
std::vector<std::string> listening_addresses() {
  std::set<std::string> own;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    own.insert(std::filesystem::read_symlink(entry, closed));
  }
  std::vector<std::string> addresses;
  for (const char* table : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream lines(table);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream text(line);
      const std::vector<std::string> words{std::istream_iterator<std::string>(text), {}};
      if (words.at(3) == "0A" && own.contains("socket:[" + words.at(9) + "]")) addresses.push_back(words[1]);
    }
  }
  return addresses;
}

TEST_F(Ranks, OnOneMachineListenOnTheLoopbackAlone) {
  const Trainer connected = start(join_ranks(device_name), network(), Sgd{}, {.batch = 6});
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "lo");
  for (const std::string& address : listening_addresses())
    EXPECT_TRUE(address.starts_with("0100007F:") || address.starts_with("00000000000000000000000001000000:"))
        << address;
}

struct Case {
  const char* name;
  Optimizer optimizer;
  PlanOptions options;
  double tolerance = 2e-5;
};

class RanksWith : public Ranks, public ::testing::WithParamInterface<Case> {};

TEST_P(RanksWith, GiveTheResultsOfOneProcess) {
  PlanOptions options = GetParam().options;
  options.batch = 7;
  options.freeze_norm = true;
  options.watch = {"total"};
  const double tolerance = GetParam().tolerance;
  Trainer one = start(alone, network(), GetParam().optimizer, options);
  Trainer many = start(joined, network(), GetParam().optimizer, options);
  EXPECT_EQ(many.plan().summary().sharded, options.shard == Shard::always);
  // The short batches leave ranks with fewer pieces, or with no sample at all.
  for (const int64_t samples : {7, 1, 4, 7}) {
    const OwnedBatch batch = OwnedBatch::random(one.fields(), samples, one.steps());
    const float expected = one.step(batch).loss();
    const Step step = many.step(share_of(batch));
    EXPECT_NEAR(step.loss(), expected, tolerance * expected);
    EXPECT_EQ(step.samples(), samples);
    EXPECT_LE(relative_error(many.watched("total").values, one.watched("total").values), 10 * tolerance);
    for (const char* name : {"second.weight", "table", "fc.bias"})
      EXPECT_LE(relative_error(many.gradient(name).values, one.gradient(name).values), 20 * tolerance) << name;
  }
  const Tensors weights = weights_of(many);
  expect_close(weights, weights_of(one), 10 * tolerance);
  EXPECT_TRUE(all_have(weights));
}

const Sgd clipped{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .clip = 0.5};
const AdamW grouped{.lr = 0.01, .epsilon = 1e-3, .clip = 0.5, .groups = {{"wide", 0.02}}};

INSTANTIATE_TEST_SUITE_P(
    Plans, RanksWith,
    ::testing::Values(
        Case{"whole", clipped, {.shard = Shard::never}}, Case{"sharded", clipped, {.shard = Shard::always}},
        Case{"whole_pieces", grouped, {.micro_batch = 2, .check = true, .shard = Shard::never}},
        Case{"sharded_pieces", grouped, {.micro_batch = 2, .check = true, .shard = Shard::always}},
        Case{"sharded_least", grouped, {.budget = Budget::minimum(), .freeze = {"wide"}, .shard = Shard::always}},
        Case{"whole_fp16", clipped, {.precision = Precision::fp16, .micro_batch = 2, .shard = Shard::never}, 2e-3},
        Case{"sharded_fp16", grouped, {.precision = Precision::fp16, .check = true, .shard = Shard::always}, 2e-3},
        Case{"sharded_bf16", clipped, {.precision = Precision::bf16, .micro_batch = 2, .shard = Shard::always}, 1e-2}),
    [](const auto& parameter) { return parameter.param.name; });

TEST_F(Ranks, AllSkipAStepThatOverflowsOnOne) {
  const Model model = loss_model([](const Scope& s) {
    const Value weight = cast(s.parameter("w", {1, 8192}, Init::constant(1e-3F)), DType::f16);
    return mean(sum(cast(s.input("x", {8192}), DType::f16) * weight, {1}));
  });
  for (const Shard shard : {Shard::never, Shard::always}) {
    Trainer many = start(joined, model, AdamW{},
                         {.batch = joined.ranks(), .precision = Precision::fp16, .loss_scale = 4096, .shard = shard});
    const Tensors before = weights_of(many);
    std::vector<float> x(8192, 1);
    x[0] = is_last() ? 60000 : 1;
    const Step step = many.step(OwnedBatch().floats("x", {1, 8192}, x));
    EXPECT_TRUE(step.skipped() && std::isfinite(step.loss()));
    expect_close(weights_of(many), before, 0);
    x[0] = 1;
    const Step next = many.step(OwnedBatch().floats("x", {1, 8192}, x));
    EXPECT_FALSE(next.skipped());
    EXPECT_EQ(next.loss_scale(), 2048);
  }
}

TEST_F(Ranks, NormaliseTheirOwnSamplesAndKeepRank0sStatistics) {
  const Model model([](const Scope& s) {
    const Value y = batch_norm(s / "bn", s.input("x", {1}));
    return ModelResult{{{"y", y}}, {{"loss", mean(y * y)}}};
  });
  Trainer many = start(joined, model, Sgd{}, {.batch = 2 * joined.ranks(), .watch = {"y"}});
  const float low = 10.F * static_cast<float>(joined.rank());
  many.step(OwnedBatch().floats("x", {2, 1}, {low, low + 2}));
  EXPECT_LE(relative_error(many.watched("y").values, {-1, 1}), 1e-4);
  EXPECT_FLOAT_EQ(many.weight("bn.running_mean").values[0], 0.1F);
  EXPECT_FLOAT_EQ(many.weight("bn.running_var").values[0], 1.1F);
  EXPECT_TRUE(contains(report(many.plan()), "per rank"));
}

TEST_F(Ranks, LoadAndScoreEachSampleOnceAtSeveralShapes) {
  const Model model = any_of({network(5), network(6)});
  const PlanOptions options{.batch = 5, .freeze_norm = true, .shard = Shard::always};
  Trainer one = start(alone, model, clipped, options);
  Trainer many = start(joined, model, clipped, options);
  const Data data = synthetic(23);
  for (Trainer* trainer : {&one, &many}) {
    Loader batches(data, *trainer, {.seed = 1});
    train(*trainer, batches);
  }
  expect_close(weights_of(many), weights_of(one), 2e-4);
  const Metrics expected = evaluate(one, data.train);
  const Metrics metrics = evaluate(many, data.train);
  EXPECT_EQ(metrics.samples, 23);
  EXPECT_EQ(metrics.confusion, expected.confusion);
  EXPECT_NEAR(metrics.loss, expected.loss, 1e-4);
}

TEST_F(Ranks, DropTheSameAttentionWeights) {
  const Model model = models::bert_base({.tokens = 8,
                                         .attention_dropout = 0.5F,
                                         .layers = 1,
                                         .heads = 2,
                                         .features = 72,
                                         .mlp_features = 80,
                                         .vocabulary = 67});
  const PlanOptions options{.batch = 5, .shard = Shard::always};
  Trainer one = start(alone, model, clipped, options);
  Trainer many = start(joined, model, clipped, options);
  for (Trainer* trainer : {&one, &many}) {
    Loader batches(synthetic(11), *trainer);
    train(*trainer, batches);
  }
  for (const char* name :
       {"bert.embeddings.word_embeddings.weight", "bert.encoder.layer.0.attention.self.value.weight"}) {
    EXPECT_LE(relative_error(many.gradient(name).values, one.gradient(name).values), 1e-4) << name;
    EXPECT_LE(relative_error(many.weight(name).values, one.weight(name).values), 1e-5) << name;
  }
}

TEST_F(Ranks, TradeStatesWithOneProcessBitForBit) {
  const std::string path = peers_of(joined).exchange("naming", temporary("ranks"))[0];
  const PlanOptions options{.batch = 7, .precision = Precision::fp16, .freeze_norm = true, .shard = Shard::always};
  Trainer many = start(joined, network(), grouped, options);
  const OwnedBatch batch = OwnedBatch::random(many.fields(), 7, 0);
  many.step(share_of(batch));
  many.save_state(path);

  Trainer one = start(alone, network(), grouped, options);
  one.load_state(path);
  expect_close(weights_of(one), weights_of(many), 0);
  peers_of(joined).together("saving", [&] {
    if (joined.rank() == 0) one.save_state(path);
  });
  Trainer resumed = start(joined, network(), grouped, options);
  resumed.load_state(path);
  EXPECT_EQ(resumed.step(share_of(batch)).loss(), many.step(share_of(batch)).loss());
  expect_close(weights_of(resumed), weights_of(many), 0);
  if (joined.rank() == 0) std::filesystem::remove(path);

  EXPECT_TRUE(contains(error_of([&] { many.save_state(path + "/no/such/folder"); }), "rank 0: "));
}

TEST_F(Ranks, AllHearOfOnesBadBatchOrNaNAndGoOn) {
  Trainer many = start(joined, network(), clipped, {.batch = 2 * joined.ranks(), .shard = Shard::always});
  const OwnedBatch good = OwnedBatch::random(many.fields(), 2, joined.rank());
  OwnedBatch bad = good;
  if (is_last()) bad.labels("labels", {2}, {0, 9});
  EXPECT_TRUE(contains(error_of([&] { many.step(bad); }), last_rank() + ": 'labels' holds the label 9"));
  EXPECT_TRUE(
      contains(error_of([&] { is_last() ? void(many.evaluate(good)) : void(many.step(good)); }), "out of step"));

  bad = good;
  if (is_last()) bad.float_tensors["inputs"].values[0] = NAN;
  const std::string stopped = error_of<Error>([&] {
    for (int step = 0; step < 10; ++step) many.step(bad);
  });
  EXPECT_TRUE(contains(stopped, "training stopped"));
  EXPECT_FALSE(many.step(good).skipped());
}

TEST_F(Ranks, AllHearOfOnesFailingCallback) {
  Trainer many = start(joined, network(), clipped, {.batch = 6});
  Loader batches(synthetic(60), many);
  const auto on_step = [&](int64_t, const Step&) {
    if (is_last()) throw InputError("no more");
  };
  EXPECT_TRUE(contains(error_of([&] { train(many, batches, on_step); }), last_rank() + ": no more"));
}

TEST_F(Ranks, RefuseToDiffer) {
  const auto error = [&](const Model& model, const Optimizer& optimizer, const PlanOptions& options) {
    return error_of([&] { start(joined, model, optimizer, options); });
  };
  EXPECT_TRUE(
      contains(error(network(), Sgd{}, {.batch = is_last() ? 8 : 6}), "batch 6, and " + last_rank() + " has batch 8"));
  EXPECT_TRUE(contains(error(network(), Sgd{.lr = is_last() ? 0.5 : 0.25}, {.batch = 6}), "lr 0.5"));
  EXPECT_TRUE(contains(error(network(is_last() ? 6 : 5), Sgd{}, {.batch = 6}), "'inputs' ["));
  EXPECT_TRUE(contains(error(network(), Sgd{}, {.batch = 6, .ranks = 1}), "the plan's ranks are 1"));
  Trainer many = start(joined, network(), Sgd{}, {.batch = 6});
  const std::vector<float> bias{0, 0, is_last() ? 1.F : 0.F};
  EXPECT_TRUE(contains(error_of([&] { many.set_weight("fc.bias", bias); }), "fc.bias with the checksum"));
}

TEST_F(Ranks, WithOtherMemoryMakeOnePlanForTheLeast) {
  // As if the last rank's device were a hundred times fuller.
  if (is_last()) DeviceImpl::of(joined).sharers *= 100;
  const Bytes free = std::ranges::min(peers_of(joined).gather("comparing", joined.free_bytes()));
  const Bytes budget = [&] {
    try {
      return make_plan(network(), Sgd{}, joined, {.batch = 6}).summary().budget_bytes;
    } catch (const BudgetError& error) {
      return error.budget_bytes();
    }
  }();
  EXPECT_LT(budget, 2 * free);
  EXPECT_EQ(std::ranges::count(peers_of(joined).gather("comparing", budget), budget), joined.ranks());
}

}  // namespace
}  // namespace snug::testing

int main(int argc, char** argv) {
  const std::vector<char*> typed(argv, argv + argc + 1);
  ::testing::InitGoogleTest(&argc, argv);
  if (argc < 2) return 2;
  if (!snug::started_as_rank())
    return argc == 3 ? snug::launch_ranks(std::stoi(argv[2]), std::vector(typed).data()) : 2;
  snug::testing::device_name = argv[1];
  snug::set_thread_count(1);
  return RUN_ALL_TESTS();
}
