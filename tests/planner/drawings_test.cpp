#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

TEST(Drawings, LayerNamesStayText) {
  const Model model =
      classifier({64}, [](const Scope& s, Value x) { return linear(s / "</title><script>'&", x, {.features = 4}); });
  for (const Plan& plan : {make_plan(model, {}, open_device("cpu")), make_evaluation_plan(model, open_device("cpu"))}) {
    const std::string page = html_report(plan);
    EXPECT_TRUE(contains(page, "<title>&#60;/title&#62;&#60;script&#62;&#39;&#38;: linear [256,4]"));
    EXPECT_FALSE(contains(page, "<script"));
  }
}

}  // namespace
}  // namespace snug::testing
