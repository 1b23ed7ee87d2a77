#include "daemon/catalog/admission.h"

#include <gtest/gtest.h>

#include "common/base/size.h"
#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

using catalog::Admit;
using catalog::ChooseBacking;
using catalog::Room;
using catalog::SourceFacts;

constexpr Room kRoom{.budget_bytes = 8 * kGiB,
                     .charged_bytes = 2 * kGiB,
                     .memory_bytes = 20 * kGiB,
                     .store_bytes = 20 * kGiB};

v1::Backing Auto(const SourceFacts& facts) {
  return Must(ChooseBacking(v1::BACKING_AUTO, facts, kRoom)).backing;
}

TEST(ChooseBacking, AutoCopiesOnlyWhatIsRemoteAndFitsOrCannotBeMapped) {
  EXPECT_EQ(Auto({.copied_bytes = kGiB}), v1::BACKING_MAP);
  EXPECT_EQ(Auto({.copied_bytes = kGiB, .remote = true}), v1::BACKING_COPY);
  EXPECT_EQ(Auto({.copied_bytes = 7 * kGiB, .remote = true}), v1::BACKING_MAP);
  EXPECT_EQ(Auto({.copied_bytes = 7 * kGiB, .remote = true, .already_copied = true}),
            v1::BACKING_COPY);
  EXPECT_EQ(Auto({.unmappable_because = "no such device"}), v1::BACKING_COPY);
}

TEST(ChooseBacking, ARequestIsNeverSilentlyChanged) {
  EXPECT_THAT(ChooseBacking(v1::BACKING_MAP, {.unmappable_because = "no"}, kRoom),
              FailsWith(Code::kUnsupported, "--backing copy"));
  EXPECT_THAT(ChooseBacking(static_cast<v1::Backing>(9), {}, kRoom),
              FailsWith(Code::kUnsupported, "backing 9"));
}

TEST(Admit, NamesTheLimitThatWasMetWithItsFigures) {
  EXPECT_THAT(Admit(v1::BACKING_COPY, 6 * kGiB, kRoom), IsOk());
  EXPECT_THAT(Admit(v1::BACKING_COPY, 7 * kGiB, kRoom),
              FailsWith(Code::kNoRoom, "needs 7.00 GiB, but 6.00 GiB of the 8.00 GiB budget"));

  Room small_store = kRoom;
  small_store.store_bytes = 64 * kMiB;
  EXPECT_THAT(Admit(v1::BACKING_COPY, kGiB, small_store), FailsWith(Code::kNoRoom, "64.0 MiB"));
  EXPECT_THAT(Admit(v1::BACKING_MAP, kGiB, small_store), IsOk());

  Room tight_cgroup = kRoom;
  tight_cgroup.memory_bytes = 512 * kMiB;
  EXPECT_THAT(Admit(v1::BACKING_COPY, kGiB, tight_cgroup), FailsWith(Code::kNoRoom, "512 MiB"));
}

}  // namespace
}  // namespace weightd::test
