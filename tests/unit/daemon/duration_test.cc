#include "common/base/duration.h"

#include <gtest/gtest.h>

#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

using namespace std::chrono_literals;

TEST(ParseDuration, ReadsWhatPeopleWrite) {
  EXPECT_EQ(Must(ParseDuration("90")), 90s);
  EXPECT_EQ(Must(ParseDuration("90s")), 90s);
  EXPECT_EQ(Must(ParseDuration("15m")), 15min);
  EXPECT_EQ(Must(ParseDuration(" 15 min ")), 15min);
  EXPECT_EQ(Must(ParseDuration("2H")), 2h);
  EXPECT_EQ(Must(ParseDuration("3650d")), 3650 * 24h);
  EXPECT_EQ(Must(ParseDuration("never")), 0s);
}

TEST(ParseDuration, RefusesTheRestWithAnExample) {
  for (const char* text : {"", "s", "-1s", "+1s", "1.5h", "1h30m", "5ms", "3651d", "soon",
                           "18446744073709551615d", "99999999999999999999999"}) {
    EXPECT_THAT(ParseDuration(text), FailsWith(Code::kInvalid, "90s")) << text;
  }
}

}  // namespace
}  // namespace weightd::test
