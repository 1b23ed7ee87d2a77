// Moves that race with loads and unloads. They hold on one node too, where no page need move.
#include <gmock/gmock.h>

#include "tests/unit/daemon/catalog_fixture.h"

namespace weightd::test {
namespace {

using core::Lane;

class MoveTest : public CatalogFixture {
 protected:
  LoadRequest Placed(const std::string& name, const std::string& numa) const {
    LoadRequest request = Source("a", name, Backing::kMap);
    request.numa = numa;
    return request;
  }

  std::vector<std::string> Policies() {
    const v1::GetStatusResponse status = Report();
    std::vector<std::string> policies;
    for (const v1::Model& model : status.models()) policies.push_back(model.numa());
    return policies;
  }

  const std::string node_ = std::to_string(Must(os::ReadTopology()).MemoryNodes().front());
  const std::string bind_ = "bind:" + node_;
  const std::string interleave_ = "interleave:" + node_;
};

TEST_F(MoveTest, AnUnloadDuringALoadsMoveFreesTheModel) {
  Must(*Load(Placed("a", bind_)));
  scheduler_.Hold(Lane::kRead);
  const auto again = Load(Placed("a", interleave_));
  const auto unload = Unload("a");
  scheduler_.Resume(Lane::kRead);

  EXPECT_THAT(*unload, IsOk());
  EXPECT_THAT(*again, FailsWith(Code::kCancelled, "unloaded"));
  EXPECT_EQ(Report().used_bytes(), 0);
}

TEST_F(MoveTest, ThePolicyOfACancelledLoadOutlastsAnEviction) {
  Must(*Load(Placed("a", bind_)));
  scheduler_.Hold(Lane::kRead);
  Load(Placed("a", interleave_)).Cancel();
  scheduler_.Resume(Lane::kRead);
  Must(*Evict("a"));

  EXPECT_THAT(Policies(), testing::ElementsAre(interleave_));
}

TEST_F(MoveTest, LoadsThatAgreeWaitForOneMove) {
  scheduler_.Hold(Lane::kRead);
  const auto loads = {Load(Placed("x", "")), Load(Placed("y", bind_)), Load(Placed("z", bind_))};
  scheduler_.Resume(Lane::kRead);

  for (const auto& load : loads) EXPECT_THAT(*load, IsOk());
  EXPECT_THAT(Policies(), testing::ElementsAre(bind_, bind_, bind_));
}

TEST_F(MoveTest, MovingAnEvictedModelMovesAllItsNames) {
  if (!kIsPosix) GTEST_SKIP() << "Windows moves no pages";
  Must(*Load(Placed("a", bind_)));
  Must(*Load(Placed("b", bind_)));
  Must(*Evict("a"));
  Must(*Answer<core::Moved>(scheduler_, [&](core::Task& task) {
    return catalog_.Move(task, "a", Must(core::PlanNumaOnThisHost(interleave_)));
  }));

  EXPECT_THAT(Policies(), testing::ElementsAre(interleave_, interleave_));
}

TEST_F(MoveTest, AnEvictedModelTakesAMappedFileAsItHasSinceBeenPlaced) {
  Must(*Load(Placed("a", bind_)));
  Must(*Evict("a"));
  Must(*Load(Placed("b", interleave_)));

  EXPECT_THAT(*Prepare("a"), IsOk());
  EXPECT_THAT(Policies(), testing::ElementsAre(interleave_, interleave_));
}

}  // namespace
}  // namespace weightd::test
