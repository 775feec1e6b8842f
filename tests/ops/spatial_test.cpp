#include "snug/runtime/ir/graph.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

TEST(SpatialErrors, NameTheOpAndTheCause) {
  Graph graph({.samples = 2});
  const Scope s = graph.root();
  const Value signal = s.input("signal", {6, 8});
  const Value volume = s.input("volume", {6, 2, 8, 8});
  const Value weight = s.parameter("weight", {4, 3, 5}, {});
  const std::vector<std::pair<std::function<Value()>, std::string>> cases{
      {[&] { return conv1d(s / "c", volume, {.channels = 4}); },
       "c: conv1d: needs [samples,channels,length], not [2,6,2,8,8]"},
      {[&] { return conv1d(s / "c", signal, {.channels = 4, .kernel = 9}); }, "a 9-tap kernel does not fit [2,6,8]"},
      {[&] { return conv3d(s / "c", volume, {.channels = 4, .kernel = 3}); },
       "c: conv3d: a 3x3x3 kernel does not fit [2,6,2,8,8]"},
      {[&] { return conv_transpose3d(s / "c", volume, {.channels = 4, .padding = 1}); },
       "a padding of 1 leaves no output"},
      {[&] { return conv1d(signal, weight); }, "conv1d: the weight [4,3,5] does not fit [2,6,8] in 1 groups"},
      {[&] { return conv3d(volume, weight); }, "conv3d: the weight [4,3,5] does not fit [2,6,2,8,8]"},
      {[&] { return conv1d(signal, weight, {}, {.kernel = 3, .groups = 2}); }, "does not fit the options' kernel"},
      {[&] { return conv1d(signal, weight, {}, {.channels = 6, .groups = 2}); }, "does not fit the options' channels"},
      {[&] { return conv1d(signal, weight, weight, {.groups = 2}); }, "does not fit the bias [4,3,5]"},
      {[&] { return conv1d(signal, weight, {}, {.groups = 2, .bias = true}); }, "but none is given"},
      {[&] { return conv1d(signal, signal); }, "must not depend on the batch's samples"},
      {[&] { return max_pool3d(signal, {}); }, "max_pool3d: needs [samples,channels,depth,height,width], not [2,6,8]"},
      {[&] { return avg_pool1d(signal, {.padding = 2}); },
       "avg_pool1d: a padding of 2 is more than half of the kernel's 2"},
      {[&] { return global_avg_pool1d(volume); }, "global_avg_pool1d: needs [samples,channels,length]"},
      {[&] {
         return resize3d(volume, {.size = {4, 0, 4}});
       },
       "resize3d: a side of 0 is outside"},
      {[&] { return group_norm(s / "n", signal, {.groups = 4}); }, "4 groups do not divide the channels of [2,6,8]"},
      {[&] { return batch_norm(s / "n", s.input("row", {})); },
       "needs [samples,channels] and up to 3 more axes, not [2]"},
  };
  for (const auto& [make, message] : cases) EXPECT_TRUE(contains(error_of(make), message));
}

TEST(SpatialOps, AClassifierTakesALabelForEachPosition) {
  const Model model = classifier({1, 2, 3, 4}, [](const Scope& s, Value x) { return conv3d(s, x, {.channels = 5}); });
  const Device cpu = open_device("cpu");
  const Trainer trainer(make_plan(model, Sgd{}, cpu, {.batch = 2}), cpu);
  EXPECT_EQ(trainer.fields().back().sample_shape, (Shape{2, 3, 4}));
}

}  // namespace
}  // namespace snug::testing
