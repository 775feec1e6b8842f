// What a program can get wrong about names, lifetimes, threads, labels and the batch's size.

#include <algorithm>
#include <thread>

#include "snug/ops/dense.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

Plan plan_for(const Model& model, const PlanOptions& options = {.batch = 4}) {
  return make_plan(model, Sgd{}, open_device("cpu"), options);
}

Trainer trainer_for(const Model& model, int64_t batch = 1) {
  return {plan_for(model, {.batch = batch}), open_device("cpu")};
}

std::string refusal(const Model& model, const PlanOptions& options = {.batch = 4}) {
  return error_of([&] { Trainer(plan_for(model, options), open_device("cpu")); });
}

Value head(const Scope& s, int64_t features = 3) { return linear(s / "fc", s.input("x", {2}), {.features = features}); }

OwnedBatch one_sample() { return OwnedBatch().floats("x", {1, 2}, {1, 2}); }

TEST(Misuse, NamesThatWouldCollideAreRefused) {
  const Model outputs([](const Scope& s) {
    return ModelResult{{{"y", head(s / "a")}, {"y", head(s / "b")}}, {{"loss", mean(head(s / "a"))}}};
  });
  EXPECT_TRUE(contains(refusal(outputs), "two outputs named 'y'"));
  for (const auto& [name, cause] : std::map<std::string, std::string>{{"bn.running_var", "cannot share a name"},
                                                                      {"__metadata__", "saved files"},
                                                                      {"snug/updates", "saved files"},
                                                                      {"", "needs a name"}}) {
    const auto loss = [name = name](const Scope& s) {
      return mean(batch_norm(s / "bn", head(s)) + s.parameter(name, {3}, {}));
    };
    EXPECT_TRUE(contains(refusal(loss_model(loss)), cause));
  }
}

TEST(Misuse, AKeptValueOrScopeIsRefusedWhetherOrNotItsPlanLives) {
  std::vector<std::pair<Value, Scope>> kept;
  std::optional<Plan> plan = plan_for(loss_model([&](const Scope& s) {
    kept.emplace_back(head(s), s);
    return mean(kept.back().first);
  }));
  for (int turn = 0; turn < 2; ++turn, plan.reset()) {
    for (const auto& pair : kept) {
      const Value value = pair.first;
      EXPECT_TRUE(contains(error_of([&] { relu(value); }), "another trace"));
      EXPECT_TRUE(contains(error_of([&] { pair.second.parameter("new", {1}, {}); }), "another trace"));
      EXPECT_TRUE(contains(refusal(loss_model([&](const Scope&) { return value; })), "another trace"));
    }
  }
  EXPECT_TRUE(contains(error_of([&] { kept[0].first.shape(); }), "another trace"));
}

TEST(Misuse, AModelThatChangesFromCallToCallIsRefused) {
  int calls = 0;
  const auto next = [&] { return static_cast<float>(++calls); };
  for (const auto& loss : std::vector<std::function<Value(const Scope&)>>{
           [&](const Scope& s) { return mean(head(s / ++calls)); },
           [&](const Scope& s) { return mean(dropout(s / ++calls, head(s), 0.5)); },
           [&](const Scope& s) { return mean(head(s) * next()); },
           [&](const Scope& s) { return mean(head(s) + s.constant({1}, {next()})); },
           [&](const Scope& s) { return mean(head(s) + s.parameter("b", {1}, Init::values({next()}))); }}) {
    EXPECT_TRUE(contains(refusal(loss_model(loss)), "the same each time"));
  }
  const auto auxiliary = [](const Scope& s) { return mean(s.training() ? head(s) + head(s / "aux") : head(s)); };
  EXPECT_EQ(refusal(loss_model(auxiliary)), "no error");
}

TEST(Misuse, ArithmeticOnTheNumberOfSamplesIsRefusedUnderAnyBudget) {
  const auto count = [](Value x) { return static_cast<float>(x.shape()[0]); };
  for (const auto& loss : std::vector<std::function<Value(const Scope&)>>{
           [&](const Scope& s) { return sum(head(s)) / count(head(s)); },
           [&](const Scope& s) {
             return sum(ElementwiseOp{"share", [n = count(head(s))](const Scalars& x) { return x[0] / n; }}({head(s)}));
           },
           [&](const Scope& s) { return sum(head(s)) + 1 / count(head(s)); },
           [&](const Scope& s) { return sum(batch_norm(s / "bn", head(s)) * (1 / count(head(s)))); },
           [&](const Scope& s) { return sum(head(s) * s.constant({1}, {1 / count(head(s))})); }}) {
    for (const Budget budget : {Budget::unlimited(), Budget::minimum()})
      EXPECT_TRUE(contains(refusal(loss_model(loss), {.batch = 4, .budget = budget}), "shape()[0]"));
  }
  const Model output([&](const Scope& s) {
    return ModelResult{{{"y", head(s) / count(head(s))}}, {{"loss", mean(head(s))}}};
  });
  EXPECT_TRUE(contains(refusal(output), "shape()[0]"));
}

TEST(Misuse, AModelWhoseOpsFollowTheNumberOfSamplesIsNotSplit) {
  const auto micro_batches = [](const std::function<Value(const Scope&, Value, int64_t)>& loss) {
    const Model model = loss_model([&](const Scope& s) {
      const Value y = head(s, 4096);
      return loss(s, reshape(y, {y.shape()[0], 64, 64}), y.shape()[0]);
    });
    return plan_for(model, {.batch = 16, .budget = Budget::minimum()}).summary().micro_batches.size();
  };
  EXPECT_GT(micro_batches([](const Scope&, Value y, int64_t) { return mean(y); }), 1U);
  EXPECT_EQ(micro_batches([](const Scope&, Value y, int64_t n) { return mean(n > 2 ? y : relu(y)); }), 1U);
  const auto weighted = [](const Scope& s, Value y, int64_t n) {
    return sum(y * s.constant({n, 1, 1}, std::vector(n, 1 / static_cast<float>(n))));
  };
  EXPECT_EQ(micro_batches(weighted), 1U);
}

TEST(Misuse, ReportsDoNotCallTheModelOnceThereIsATrainer) {
  int calls = 0;
  const Plan plan = plan_for(loss_model([&](const Scope& s) { return ++calls, mean(head(s)); }));
  const Trainer trainer(plan, open_device("cpu"));
  calls = 0;
  EXPECT_TRUE(contains(html_report(plan) + report(trainer.plan()), "The arena"));
  EXPECT_EQ(calls, 0);
}

TEST(Misuse, EachLabelIsCheckedAgainstTheOpThatItReaches) {
  // A sample is [2,1,3]. Elements 0 and 3 reach a loss of 3 classes, 1 a table of 5 rows, 4 a one_hot of 7, and 2 and 5
  // are plain numbers.
  Trainer trainer = trainer_for(loss_model([](const Scope& s) {
    const Value all = s.input("labels", {2, 1, 3}, DType::i64);
    const auto at = [&](int row, int column) {
      return reshape(slice(slice(all, 1, row, row + 1), 3, column, column + 1), {-1, 1});
    };
    const Value classes = reshape(concat({at(0, 0), at(1, 0)}, 1), {-1, 2, 1});
    const Value turned = reshape(slice(slice(transpose(all, 1, 3), 1, 1, 2), 3, 1, 2), {-1});
    return cross_entropy(reshape(head(s, 6), {-1, 3, 2, 1}), classes) +
           mean(embedding(s / "table", at(0, 1), {.count = 5, .features = 2})) + mean(one_hot(turned, 7)) + mean(all);
  }));
  const auto error = [&](size_t place, int64_t label) {
    std::vector<int64_t> labels(6);
    labels[place] = label;
    return error_of([&] { trainer.step(one_sample().labels("labels", {1, 2, 1, 3}, labels)); });
  };
  for (const auto& [place, classes] : std::map<size_t, int64_t>{{0, 3}, {1, 5}, {3, 3}, {4, 7}}) {
    EXPECT_EQ(error(place, classes - 1), "no error");
    EXPECT_TRUE(contains(error(place, classes), "element " + std::to_string(place)));
    EXPECT_TRUE(contains(error(place, -1), "'labels' holds"));
  }
  EXPECT_EQ(error(0, -100), "no error");
  EXPECT_TRUE(contains(error(1, -100), "only 0 to 4"));
  EXPECT_EQ(error(2, INT32_MAX), "no error");
  EXPECT_EQ(error(5, INT32_MIN), "no error");
  EXPECT_TRUE(contains(error(2, int64_t{INT32_MAX} + 1), "32 bits"));
  EXPECT_TRUE(contains(error(5, -1'700'000'000'000), "32 bits"));
}

TEST(Misuse, ALabelIsCheckedForEveryUseAndMayBeWhatTheLossIgnores) {
  Trainer trainer = trainer_for(Model([](const Scope& s) {
    const Value labels = s.input("labels", {}, DType::i64);
    ModelResult result{.losses = {{"loss", cross_entropy(head(s), labels, {.ignored_label = 255})}}};
    if (!s.training()) result.outputs = {{"cost", gather(s.constant({2}, {1, 2}), 0, labels)}};
    return result;
  }));
  EXPECT_EQ(trainer.evaluate(one_sample().labels("labels", {1}, {255})).loss, 0);
  EXPECT_TRUE(contains(error_of([&] { trainer.evaluate(one_sample().labels("labels", {1}, {2})); }), "2 classes"));
}

TEST(Misuse, PredictNeedsWhatTheOutputsReadAndNothingElse) {
  Trainer trainer = trainer_for(Model([](const Scope& s) {
    const Value labels = s.input("labels", {}, DType::i64);
    const Value item = flatten(embedding(s / "items", s.input("item", {1}, DType::i64), {.count = 4, .features = 3}));
    const Value y = (head(s) + item) / sum(s.input("norm", {}));
    const Value loss = cross_entropy(y, labels) + mse_loss(y, s.input("targets", {3}));
    return ModelResult{{{"y", y}, {"plain", head(s)}, {"hit", sum(one_hot(labels, 3) * y, {1})}}, {{"loss", loss}}};
  }));
  OwnedBatch owned = one_sample().labels("item", {1, 1}, {3}).floats("norm", {1}, {2});
  const Batch needed = owned;
  const auto outputs = trainer.predict(needed);
  EXPECT_FALSE(outputs.contains("hit"));
  owned.labels("labels", {1}, {1}).floats("targets", {1, 3}, {1, 2, 3});
  EXPECT_EQ(outputs.at("y").values, trainer.evaluate(owned).outputs.at("y").values);
  for (const auto& [name, tensor] : needed) {
    Batch lacking = needed;
    lacking.erase(name);
    EXPECT_TRUE(contains(error_of([&] { trainer.predict(lacking); }), "lacks the model's input '" + name));
  }
}

TEST(Misuse, ThreadsThatShareATrainerEachGetTheirOwnAnswer) {
  Trainer trainer = trainer_for(Model([](const Scope& s) {
    return ModelResult{{{"y", s.input("x", {2}) * 2}}, {{"loss", mean(head(s, 256))}}};
  }));
  const auto serve = [&](float x) {
    const OwnedBatch batch = OwnedBatch().floats("x", {1, 2}, {x, x});
    for (int i = 0; i < 500; ++i) {
      ASSERT_EQ(trainer.predict(batch).at("y").values[0], 2 * x);
      ASSERT_FALSE(trainer.step(batch).skipped());
    }
  };
  {
    const std::jthread other(serve, 1);
    serve(2);
  }
  EXPECT_EQ(trainer.steps(), 1000);
  const Trainer heir = std::move(trainer);
  // NOLINTNEXTLINE(bugprone-use-after-move, clang-analyzer-cplusplus.Move): that is the misuse
  EXPECT_TRUE(contains(error_of([&] { trainer.steps(); }), "moved from"));
}

TEST(Embeddings, ThePaddingRowStartsAsZeros) {
  const Trainer trainer = trainer_for(loss_model([](const Scope& s) {
    const EmbeddingOptions table{.count = 1100, .features = 256, .padding = 1030, .init = Init::constant(1)};
    return mean(embedding(s, s.input("ids", {1}, DType::i64), table));
  }));
  const std::vector<float> table = trainer.weight("weight").values;
  EXPECT_EQ(std::ranges::count(table, 0), 256);
  EXPECT_EQ(std::ranges::find(table, 0) - table.begin(), 1030 * 256);
}

}  // namespace
}  // namespace snug::testing
