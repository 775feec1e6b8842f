#include "snug/runtime/text.h"

#include "snug/planner/report/chart.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

TEST(Text, NoControlCharacterIsPrinted) {
  EXPECT_EQ(printable("é лист 空 🌹 a\u00A0b"), "é лист 空 🌹 a\u00A0b");
  EXPECT_EQ(printable(std::string("\0\x1B[1m\x7F\r\n", 8)), "??[1m???");
  EXPECT_EQ(printable("\u0080\u009B31m\u2028\u202E\u2066"), "??31m???");  // NOLINT(misc-misleading-bidirectional)
  EXPECT_EQ(printable("caf\xE9 \x9B"), "caf\uFFFD \uFFFD");
  EXPECT_EQ(escape_markup("<a>\x01\xFF\n"), "&#60;a&#62;?\uFFFD\n");
}

}  // namespace
}  // namespace snug::testing
