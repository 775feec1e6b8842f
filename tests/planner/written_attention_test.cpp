// Attention that a user wrote with products and a softmax.

#include <algorithm>
#include <cmath>
#include <limits>

#include "snug/ops/attention/attention.h"
#include "snug/planner/plan_impl.h"
#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

constexpr int64_t kWrittenTokens = 9;
constexpr float kLowestFloat = std::numeric_limits<float>::lowest();

using ScoreSteps = std::function<Value(const Scope&, Value)>;

struct WrittenCase {
  std::string name;
  ScoreSteps weights;  // from the scores, [samples,3,9,9]
  bool fuses = true;
  bool needs_bias = false;
  bool scales_operands = false;
};

std::ostream& operator<<(std::ostream& out, const WrittenCase& c) { return out << c.name; }

// 1 where a query sees a key.
Value band(const Scope& s, int64_t window = kWrittenTokens) {
  std::vector<float> seen;
  for (int64_t i = 0; i < kWrittenTokens; ++i) {
    for (int64_t j = 0; j < kWrittenTokens; ++j) seen.push_back(j <= i && i - j < window ? 1 : 0);
  }
  return s.constant({kWrittenTokens, kWrittenTokens}, seen);
}

Value padding(const Scope& s) { return s.input("pad", {1, 1, kWrittenTokens}) > 0.5; }
// It hides some rows wholly.
Value pairs(const Scope& s) { return (s.input("row", {1, kWrittenTokens, 1}) > 0) * (1 - padding(s)); }
Value trained(const Scope& s, const Shape& shape) { return s.parameter("table", shape, Init::normal(1)); }

std::vector<WrittenCase> written_cases() {
  using S = const Scope&;
  return {
      {"plain", [](S, Value x) { return softmax(x, -1); }},
      {"scaled", [](S s, Value x) { return softmax(0.5 * x / s.constant({}, {1.5}), 3); }},
      {"scaled_first", [](S s, Value x) { return softmax(x + (1 - band(s)) * -1e9, -1); }, true, false, true},
      {"causal", [](S s, Value x) { return softmax(where(equal(band(s), 0), -INFINITY, x * 0.3), -1); }},
      {"window_scaled_later", [](S s, Value x) { return softmax(where(band(s, 4), x, -1e20) / 3, -1); }},
      {"causal_added", [](S s, Value x) { return softmax(x + (1 - band(s)) * -1e9, -1); }},
      {"padded", [](S s, Value x) { return softmax(where(padding(s), -INFINITY, x), -1); }},
      {"dropout", [](S s, Value x) { return dropout(s / "drop", softmax(x, -1), 0.3F); }},
      {"dropout_of_rows",
       [](S s, Value x) {
         return reshape(dropout(s, softmax(reshape(x, {-1, 27, 9}), 2), 0.3F), {-1, 3, 9, 9});
       }},
      {"filled_rows", [](S s, Value x) { return softmax(where(pairs(s), x, -1e9), -1); }, true, true},
      {"swallowed_rows", [](S s, Value x) { return softmax((1 - pairs(s)) * kLowestFloat + x, -1); }, true, true},
      {"trained_bias",
       [](S s, Value x) {
         return softmax(where(pairs(s), (x - trained(s, {3, 9, 9})) * 0.5, -1e9), -1);
       },
       true, true},
      {"bias_of_rows",
       [](S s, Value x) {
         return softmax(reshape(reshape(x, {-1, 3, 81}) + trained(s, {81}), {-1, 3, 9, 9}), -1);
       },
       true, true},
      {"not_quite_causal", [](S s, Value x) { return softmax(where(band(s) - band(s, 2) + band(s, 1), x, -1e9), -1); },
       true, true},
      {"over_queries", [](S, Value x) { return softmax(x, 2); }, false},
      {"transposed", [](S, Value x) { return softmax(transpose(x, 2, 3), -1); }, false},
      {"negated", [](S, Value x) { return softmax(-x, -1); }, false},
      {"capped", [](S, Value x) { return softmax(tanh(x), -1); }, false},
      {"filled_with_zero", [](S s, Value x) { return softmax(where(band(s), x, 0), -1); }, false},
      {"logarithm", [](S, Value x) { return log_softmax(x, -1); }, false},
      {"read_twice", [](S, Value x) { return softmax(x + x, -1); }, false},
      {"added_after_a_fill",
       [](S s, Value x) {
         return softmax(where(pairs(s), x, -1e4) + s.input("more", {1, 9, 9}), -1);
       },
       false},
  };
}

OpCase op_case_of(const WrittenCase& written) {
  const auto build = [=](const Scope& s, const Values& x) {
    const Value all = linear(s / "qkv", x[0], {.features = 72, .bias = false});
    const auto part = [&](int64_t i) {
      return transpose(reshape(slice(all, 2, 24 * i, 24 * (i + 1)), {-1, kWrittenTokens, 3, 8}), 1, 2);
    };
    const Value queries = written.scales_operands ? 0.7 * part(0) : part(0);
    const Value keys = written.scales_operands ? part(1) / 3 : part(1);
    const Value mixed = matmul(written.weights(s, matmul(queries, transpose(keys, 2, 3))), part(2));
    return linear(s / "out", reshape(transpose(mixed, 1, 2), {-1, kWrittenTokens, 24}), {.features = 5});
  };
  return {written.name, {{kWrittenTokens, 16}}, build};
}

struct Launched {
  std::string ops;
  std::optional<AttentionForm> form;
};

Launched launched_for(const OpCase& op, Precision precision) {
  const Plan plan = OpRun::plan(op, open_device("cpu"), precision);
  const Program& program = PlanImpl::of(plan).step.programs[Phase::piece];
  Launched launched;
  for (const Launch& launch : program.launches) {
    const Op& each = *program.graph->nodes()[launch.node].op;
    launched.ops += std::string(each.name()) + " ";
    if (const auto* attention = dynamic_cast<const Attention*>(&each)) launched.form = attention->form;
  }
  return launched;
}

class AsWritten : public ::testing::TestWithParam<WrittenCase> {};
INSTANTIATE_TEST_SUITE_P(Attention, AsWritten, ::testing::ValuesIn(written_cases()),
                         [](const auto& parameter) { return parameter.param.name; });

TEST_P(AsWritten, BecomesTheOpWhereThatKeepsTheResults) {
  const OpCase op = op_case_of(GetParam());
  const Device cpu = open_device("cpu");
  OpRun fused(op, cpu, Precision::fp32);
  expect_close(fused.results(op.batch), OpRun(op, cpu, Precision::fp32, false).results(op.batch), 1e-4);

  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const Launched launched = launched_for(op, precision);
    EXPECT_EQ(launched.form.has_value(), GetParam().fuses) << launched.ops;
    if (!launched.form) continue;
    EXPECT_EQ(launched.form->biased, GetParam().needs_bias);
    // The op reads and writes the linear layers' tensors.
    for (const char* gone : {"softmax", "reorder", "section", "concat"})
      EXPECT_EQ(launched.ops.find(gone), std::string::npos) << launched.ops;
  }
}

TEST(WrittenAttentionOfWindows, KeepsTheResultsInAnyLayout) {
  // Heads outside windows, keys that lie transposed, other lengths, and a bias for each head alone.
  const auto build = [](const Scope& s, const Values& x) {
    const Value scores = reshape(matmul(x[0], x[1]), {-1, 2, 3, 5 * 7}) + trained(s, {2, 1, 5 * 7});
    return matmul(dropout(s, softmax(reshape(scores, {-1, 6, 5, 7}), 3), 0.2F), transpose(x[2], 2, 3));
  };
  const OpCase op{"windows", {{6, 5, 8}, {6, 8, 7}, {6, 8, 7}}, build};
  OpRun fused(op, open_device("cpu"), Precision::fp32);
  expect_close(fused.results(op.batch), OpRun(op, open_device("cpu"), Precision::fp32, false).results(op.batch), 1e-4);
  EXPECT_TRUE(contains(launched_for(op, Precision::fp32).ops, "attention_bias_gradient"));
}

}  // namespace
}  // namespace snug::testing
