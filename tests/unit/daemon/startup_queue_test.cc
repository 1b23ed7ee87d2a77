// The order and the timing of configured loads, which a real clock would make slow to show.
#include <gmock/gmock.h>

#include "tests/unit/daemon/catalog_fixture.h"

namespace weightd::test {
namespace {

class StartupQueueTest : public CatalogFixture {
 protected:
  void Open(std::vector<LoadRequest> models) {
    catalog_.Open({}, {{.budget_bytes = kMiB}, {}, std::move(models)}, nullptr, [] {});
    scheduler_.Settle();
  }

  std::vector<v1::Progress::Stage> Stages() {
    const v1::GetStatusResponse status = Report();
    std::vector<v1::Progress::Stage> stages;
    for (const v1::PendingLoad& load : status.loading()) stages.push_back(load.progress().stage());
    return stages;
  }

  static constexpr auto kReading = v1::Progress::STAGE_READING;
  static constexpr auto kQueued = v1::Progress::STAGE_QUEUED;
};

TEST_F(StartupQueueTest, PassesOverALoadThatStallsAndLaterStopsWaitingForIt) {
  scheduler_.Hold(core::Lane::kRead);
  Open({Source("a", "a"), Source("b", "b")});
  scheduler_.Advance(std::chrono::seconds(1));
  EXPECT_THAT(Stages(), testing::ElementsAre(kReading, kQueued));
  scheduler_.Advance(std::chrono::seconds(3));
  EXPECT_THAT(Stages(), testing::ElementsAre(kReading, kReading));

  scheduler_.Advance(std::chrono::seconds(50));
  EXPECT_FALSE(Report().ready());
  scheduler_.Advance(std::chrono::seconds(15));
  EXPECT_TRUE(Report().ready());
  scheduler_.Resume(core::Lane::kRead);
  EXPECT_EQ(Report().models_size(), 2);
}

TEST_F(StartupQueueTest, AnAttachStartsAQueuedModelAndWaitsForIt) {
  scheduler_.Hold(core::Lane::kRead);
  Open({Source("a", "a"), Source("b", "b")});
  const Answer<std::string> attach = Prepare("b");
  EXPECT_THAT(Stages(), testing::Each(kReading));
  EXPECT_FALSE(attach.came());

  scheduler_.Resume(core::Lane::kRead);
  EXPECT_EQ(Must(*attach), "b");
  EXPECT_TRUE(Report().models(1).configured());
  EXPECT_TRUE(Report().ready());
}

TEST_F(StartupQueueTest, TriesAgainEverMoreSlowly) {
  const LoadRequest request = Source("a", "a");
  std::filesystem::remove(request.source.location);
  Open({request});
  EXPECT_TRUE(Report().ready());
  scheduler_.Advance(std::chrono::seconds(2 + 4 + 8 + 15));
  EXPECT_EQ(Report().counters().failed_loads(), 4U);

  Source("a");
  scheduler_.Advance(std::chrono::seconds(2));
  EXPECT_EQ(Report().failed_size(), 0);
  EXPECT_EQ(Report().models_size(), 1);
}

TEST_F(StartupQueueTest, AnOperatorsLaterLoadHasTheLastWord) {
  scheduler_.Hold(core::Lane::kRead);
  Open({Source("a", "m")});
  const Answer<std::string> load = Load(Source("b", "m"));
  scheduler_.Resume(core::Lane::kRead);
  scheduler_.Advance(std::chrono::seconds(10));

  EXPECT_THAT(*load, IsOk());
  const v1::GetStatusResponse status = Report();
  EXPECT_EQ(status.models(0).source().location(), Source("b").source.location);
  EXPECT_EQ(status.failed_size(), 0);
}

TEST_F(StartupQueueTest, SoDoesOneThatBeganWhileTheModelWasQueued) {
  scheduler_.Hold(core::Lane::kRead);
  Open({Source("a", "a"), Source("old", "m", Backing::kMap)});
  const Answer<std::string> load = Load(Source("new", "m"));
  scheduler_.Advance(std::chrono::seconds(3));  // The queue gives `m` its turn.
  scheduler_.Resume(core::Lane::kRead);
  scheduler_.Advance(std::chrono::seconds(10));

  EXPECT_THAT(*load, IsOk());
  EXPECT_EQ(Report().models(1).source().location(), Source("new").source.location);
}

TEST_F(StartupQueueTest, AnAttachBySourceJoinsTheModelThatIsQueued) {
  scheduler_.Hold(core::Lane::kRead);
  Open({Source("a", "a"), Source("b", "chat")});
  const Answer<std::string> attach = Prepare("", Source("b", "", Backing::kAuto));
  scheduler_.Resume(core::Lane::kRead);
  EXPECT_EQ(Must(*attach), "chat");
  EXPECT_EQ(Report().models_size(), 2);
}

TEST_F(StartupQueueTest, AMembersLoadThatGoesByAWantedNameNeverGetsIt) {
  const LoadRequest entry = Source("late", "llama");
  std::filesystem::remove(entry.source.location);
  catalog_.Open({}, {{.budget_bytes = kMiB}, {sources_.path()}, {entry}}, nullptr, [] {});
  scheduler_.Hold(core::Lane::kRead, true);
  const Answer<std::string> members = Prepare("", Source("llama"), {.member = 1000});

  const Answer<std::string> engines = Prepare("llama");
  scheduler_.Resume(core::Lane::kRead);
  EXPECT_THAT(*engines, FailsWith(Code::kNotFound, "late.safetensors"));
  EXPECT_EQ(Must(*members), "llama-2");
  EXPECT_EQ(Report().failed_size(), 1);
}

}  // namespace
}  // namespace weightd::test
