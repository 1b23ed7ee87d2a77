// Orders of events that a running daemon meets too seldom to test there.
#include <array>

#include "tests/unit/daemon/catalog_fixture.h"

namespace weightd::test {
namespace {

using core::Lane;
using CatalogTest = CatalogFixture;
using namespace std::chrono_literals;

TEST_F(CatalogTest, ALoadGoesOnWhileAnyCallerWaits) {
  scheduler_.Hold(Lane::kRead);
  const auto first = Load(Source("a", "one"));
  const auto second = Load(Source("a", "two"));
  first.Cancel();
  scheduler_.Resume(Lane::kRead);

  EXPECT_THAT(*first, FailsWith(Code::kCancelled, "cancelled"));
  EXPECT_EQ(Must(*second), "two");
  EXPECT_EQ(Report().models_size(), 1);
}

TEST_F(CatalogTest, ACancelledLoadLeavesNothing) {
  scheduler_.Hold(Lane::kRead);
  Load(Source("a")).Cancel();
  scheduler_.Resume(Lane::kRead);

  EXPECT_EQ(Report().used_bytes(), 0);
  EXPECT_EQ(StoreEntries(), 0);
}

TEST_F(CatalogTest, ALoadWaitsForTheRoomOfOneThatIsBeingCancelled) {
  Must(*Load(Source("a")));
  scheduler_.Hold(Lane::kRead);
  Load(Source("b")).Cancel();
  const auto again = Load(Source("b"));
  EXPECT_FALSE(again.came());
  scheduler_.Resume(Lane::kRead);

  EXPECT_EQ(Must(*again), "b");
  EXPECT_EQ(StoreEntries(), 2);
}

TEST_F(CatalogTest, OfTwoLoadsOfOneNameTheLaterWinsHoweverSlowTheEarlier) {
  Must(*Load(Source("b", "other")));
  scheduler_.Hold(Lane::kRead);
  const auto slow = Load(Source("a", "name"));
  Must(*Load(Source("b", "name")));
  scheduler_.Resume(Lane::kRead);
  scheduler_.Advance(5s);

  EXPECT_THAT(*slow, FailsWith(Code::kConflict, "later load"));
  EXPECT_EQ(Find("name").version_id, Find("other").version_id);
  EXPECT_EQ(StoreEntries(), 1);
}

TEST_F(CatalogTest, UnloadEndsALoadOfThatName) {
  scheduler_.Hold(Lane::kRead);
  const auto load = Load(Source("a"));
  EXPECT_THAT(*Unload("a"), IsOk());
  scheduler_.Resume(Lane::kRead);

  EXPECT_THAT(*load, FailsWith(Code::kCancelled, "unloaded"));
  EXPECT_EQ(Report().used_bytes(), 0);
}

TEST_F(CatalogTest, AVersionNamedAgainWhileBeingCollectedSurvives) {
  Must(*Load(Source("a")));
  scheduler_.Hold(Lane::kMemory);
  const auto unload = Unload("a");
  Must(*Load(Source("a", "again")));
  scheduler_.Resume(Lane::kMemory);

  EXPECT_THAT(*unload, IsOk());
  EXPECT_EQ(std::filesystem::exists(Report().models(0).path()), kIsPosix);
}

TEST_F(CatalogTest, AnAttachWaitsForTheLoadOfItsName) {
  scheduler_.Hold(Lane::kRead);
  Load(Source("a", "name"));
  const auto attach = Prepare("name");
  EXPECT_FALSE(attach.came());
  scheduler_.Resume(Lane::kRead);

  EXPECT_EQ(Must(*attach), "name");
  EXPECT_EQ(StoreEntries(), 1);
}

TEST_F(CatalogTest, AnAttachBySourceNeverReplacesAModel) {
  Must(*Load(Source("a", "b")));
  const std::string version = Find("b").version_id;

  EXPECT_EQ(Must(*Prepare("", Source("b"))), "b-2");
  EXPECT_EQ(Must(*Prepare("", Source("b"))), "b-2");
  EXPECT_EQ(Must(*Prepare("", Source("a", "", Backing::kAuto))), "b");
  EXPECT_EQ(Find("b").version_id, version);
}

TEST_F(CatalogTest, ASourceThatChangesDuringItsLoadIsRefused) {
  if (!kIsPosix) GTEST_SKIP() << "Windows lets nobody change an open source";
  for (const Backing backing : {Backing::kMap, Backing::kCopy}) {
    const LoadRequest request = Source(backing == Backing::kMap ? "map" : "copy", "", backing);
    scheduler_.Hold(Lane::kRead);
    const auto load = Load(request);
    std::filesystem::resize_file(request.source.location, kModelBytes / 2);
    scheduler_.Resume(Lane::kRead);

    EXPECT_THAT(*load, FailsWith(Code::kBadFile, "truncated"));
    EXPECT_THAT(*load, FailsWith(Code::kBadFile, request.source.location));
    EXPECT_EQ(Report().used_bytes(), 0);
    EXPECT_EQ(StoreEntries(), 0);
  }
}

TEST_F(CatalogTest, LoadingAModelsOwnPathLeavesThatPathWorking) {
  if (!kIsPosix) GTEST_SKIP() << "the store has no paths on Windows";
  for (const Backing backing : {Backing::kMap, Backing::kCopy}) {
    LoadRequest request = Source("a", "name", backing);
    Must(*Load(request));
    const std::string path = Report().models(0).path();
    request.source.location = path;

    EXPECT_EQ((*Load(request)).ok(), backing == Backing::kMap);
    EXPECT_EQ(ReadFile(path), ReadFile(sources_ / "a.safetensors"));
    EXPECT_EQ(StoreEntries(), 1);
  }
}

TEST_F(CatalogTest, AClientThatComesDuringTheSearchForRoomKeepsItsModel) {
  Must(*Load(Source("oldest")));
  scheduler_.Advance(1s);
  Must(*Load(Source("newer")));
  scheduler_.Hold(Lane::kWatch);
  const auto load = Load(Source("c"));
  Must(Attach("oldest"));
  scheduler_.Resume(Lane::kWatch);

  EXPECT_THAT(*load, IsOk());
  EXPECT_NE(Find("oldest").version, nullptr);
  EXPECT_EQ(Find("newer").version, nullptr);
}

TEST_F(CatalogTest, LoadsThatRaceNeverCountOnTheSameRoom) {
  scheduler_.Hold(Lane::kRead);
  const std::array loads = {Load(Source("a")), Load(Source("b")), Load(Source("c"))};
  EXPECT_LE(Report().used_bytes(), kMiB);
  scheduler_.Resume(Lane::kRead);

  EXPECT_THAT(*loads[0], IsOk());
  EXPECT_THAT(*loads[1], IsOk());
  EXPECT_THAT(*loads[2], FailsWith(Code::kNoRoom, "budget"));
}

TEST_F(CatalogTest, WarmingAnEvictedModelNeverUndoesItsReplacement) {
  Must(*Load(Source("a", "name")));
  Must(*Load(Source("b", "other")));
  Must(*Evict("name"));
  scheduler_.Hold(Lane::kRead);
  const auto attach = Prepare("name");
  Must(*Load(Source("b", "name")));
  scheduler_.Resume(Lane::kRead);

  EXPECT_EQ(Must(*attach), "name");
  EXPECT_EQ(Find("name").version_id, Find("other").version_id);
  EXPECT_EQ(StoreEntries(), 1);
}

TEST_F(CatalogTest, AnAttachWarmsAReplacementThatWasEvictedWhileItWaited) {
  Must(*Load(Source("a", "name")));
  Must(*Load(Source("b", "other", Backing::kMap)));
  Must(*Evict("name"));
  scheduler_.Hold(Lane::kRead);
  const auto attach = Prepare("name");
  Must(*Load(Source("b", "name", Backing::kMap)));
  Must(*Evict("name"));
  ASSERT_EQ(Find("name").version, nullptr);
  scheduler_.Resume(Lane::kRead);

  EXPECT_EQ(Must(*attach), "name");
  EXPECT_THAT(Attach("name"), IsOk());
}

TEST_F(CatalogTest, TheIdleTimeoutRunsFromTheLastDetach) {
  LoadRequest request = Source("a");
  request.idle_timeout_seconds = 60;
  Must(*Load(request));
  Must(Attach("a"));
  scheduler_.Advance(90s);
  leases_.erase("a");
  scheduler_.Advance(58s);
  EXPECT_EQ(Report().models(0).state(), v1::Model::STATE_SERVING);
  scheduler_.Advance(4s);
  EXPECT_EQ(Report().models(0).state(), v1::Model::STATE_EVICTED);
  EXPECT_EQ(Report().used_bytes(), 0);
}

TEST_F(CatalogTest, ACopyBeingVerifiedStaysCounted) {
  Must(*Load(Source("a")));
  scheduler_.Hold(Lane::kRead);
  const Answer<core::Verification> verified(
      scheduler_, [&](core::Task& task) { return catalog_.Verify(task, "a"); });
  EXPECT_TRUE(Must(*Unload("a")));
  EXPECT_GT(Report().used_bytes(), kModelBytes);
  scheduler_.Resume(Lane::kRead);

  EXPECT_THAT(core::RequireSound(Must(*verified)), IsOk());
  EXPECT_EQ(Report().used_bytes(), 0);
}

TEST_F(CatalogTest, APinDoesNotDefeatAReplacementUnderWay) {
  Must(*Load(Source("a", "name")));
  const std::string before = Find("name").version_id;
  scheduler_.Hold(Lane::kRead);
  const auto replacement = Load(Source("b", "name"));
  const Answer<std::monostate> pinned(
      scheduler_, [&](core::Task& task) { return catalog_.Pin(task, "name", true); });
  EXPECT_THAT(*pinned, IsOk());
  scheduler_.Resume(Lane::kRead);

  EXPECT_THAT(*replacement, IsOk());
  EXPECT_NE(Find("name").version_id, before);
}

TEST_F(CatalogTest, AnIdleModelWithHotTensorsIsNotEvictedForRoom) {
  LoadRequest hot = Source("hot", "", Backing::kMap);
  hot.hot = {"w"};
  Must(*Load(hot));
  scheduler_.Advance(1s);
  Must(*Load(Source("b")));
  Must(*Load(Source("c")));

  EXPECT_NE(Find("hot").version, nullptr);
  EXPECT_EQ(Find("b").version, nullptr);
}

TEST_F(CatalogTest, AStalledReadHoldsUpNoUnload) {
  Must(*Load(Source("a")));
  Must(Attach("a"));
  Must(*Load(Source("b")));
  Must(Attach("b"));
  Must(*Load(Source("cold", "", Backing::kMap)));
  scheduler_.Hold(Lane::kPrefetch);
  leases_.erase("a");
  Must(*Unload("a"));  // Which leaves room for the mapped model, whose reading then stalls.

  EXPECT_THAT(*Unload("cold"), IsOk());
  scheduler_.Resume(Lane::kPrefetch);
  EXPECT_EQ(Report().used_bytes(), Report().models(0).bytes());
}

TEST_F(CatalogTest, AnEvictedModelIsNotWarmedFromOldAndNewShardsTogether) {
  const auto write = [&](const std::string& number, const std::string& bytes) {
    std::filesystem::rename(sources_.Write("new", Safetensors({{number, "U8", {3}, bytes}})),
                            sources_ / ("m-0000" + number + "-of-00002.safetensors"));
  };
  write("1", "old");
  write("2", "old");
  Must(*Load(Source("m-00001-of-00002", "m")));
  Must(*Evict("m"));

  write("1", "new");
  EXPECT_THAT(*Prepare("m"), FailsWith(Code::kBadFile, "other shards have not"));
  write("2", "new");
  EXPECT_THAT(*Prepare("m"), IsOk());
}

TEST_F(CatalogTest, AnOverwrittenFileThatIsRestoredIsServedAgain) {
  if (!kIsPosix) GTEST_SKIP() << "Windows lets nobody change an open source";
  const LoadRequest request = Source("a", "", Backing::kMap);
  const std::filesystem::path path = request.source.location;
  Must(*Load(request));
  const std::string bytes = ReadFile(path);
  const auto time = std::filesystem::last_write_time(path);
  std::filesystem::resize_file(path, bytes.size() / 2);
  Must(*Prepare("a"));
  EXPECT_THAT(Attach("a"), FailsWith(Code::kBadFile, "overwritten"));
  WriteFile(path, bytes);
  std::filesystem::last_write_time(path, time);
  scheduler_.Advance(3s);

  EXPECT_THAT(Attach("a"), IsOk());
}

TEST_F(CatalogTest, AReadThatNeverEndsIsGivenUpAndItsRoomWithIt) {
  scheduler_.Hold(Lane::kRead);
  const auto load = Load(Source("a"));
  scheduler_.Advance(9min);
  EXPECT_FALSE(load.came());
  scheduler_.Advance(2min);

  EXPECT_THAT(*load, FailsWith(Code::kTimeout, "has not answered for 10 minutes"));
  EXPECT_EQ(Report().used_bytes(), 0);
  scheduler_.Resume(Lane::kRead);
  EXPECT_EQ(StoreEntries(), 0);
}

TEST_F(CatalogTest, ALookThatNeverEndsIsGivenUp) {
  scheduler_.Hold(Lane::kLook);
  const auto load = Load(Source("a"));
  scheduler_.Advance(3min);

  EXPECT_THAT(*load, FailsWith(Code::kTimeout, "has not answered for 2 minutes"));
}

TEST_F(CatalogTest, ACancelledReadThatIsStuckGivesItsRoomBack) {
  scheduler_.Hold(Lane::kRead);
  const auto load = Load(Source("a"));
  load.Cancel();
  scheduler_.Advance(2s);

  EXPECT_THAT(*load, FailsWith(Code::kCancelled, "cancelled"));
  EXPECT_EQ(Report().used_bytes(), 0);
}

TEST_F(CatalogTest, AModelIsNotEvictedForItsOwnReplacement) {
  Must(*Load(Source("a", "name")));
  Must(*Load(Source("b")));
  Must(Attach("b"));

  EXPECT_THAT(*Load(Source("c", "name")), FailsWith(Code::kNoRoom, "beside the model that it"));
  EXPECT_NE(Find("name").version, nullptr);
}

TEST_F(CatalogTest, LoadsThatRaceForTheLastRoomChooseTheirBackingsInTurn) {
  if (!kIsPosix) GTEST_SKIP() << "Windows maps whatever is local";
  scheduler_.Hold(Lane::kLook);
  for (const char* name : {"a", "b", "c"}) Load(Source(name, name, Backing::kAuto));
  scheduler_.Resume(Lane::kLook);

  EXPECT_EQ(Find("a").origin->backing, Backing::kCopy);
  EXPECT_EQ(Find("b").origin->backing, Backing::kCopy);
  EXPECT_EQ(Find("c").origin->backing, Backing::kMap);
}

TEST_F(CatalogTest, TwoSourcesThatDeriveOneNameNeverGetEachOthersPath) {
  if (!kIsPosix) GTEST_SKIP() << "the store has no paths on Windows";
  const LoadRequest other{
      .source = {sources_.Write("other/a.safetensors", Safetensors({{"other"}})).string()}};
  scheduler_.Hold(Lane::kStore);
  const auto first = Prepare("", Source("a"));
  const auto second = Prepare("", other);
  scheduler_.Resume(Lane::kStore);

  EXPECT_EQ(Must(*first), "a");
  EXPECT_EQ(Must(*second), "a-2");
  EXPECT_EQ(ReadFile(Report().models(0).path()), ReadFile(Source("a").source.location));
  EXPECT_EQ(ReadFile(Report().models(1).path()), ReadFile(other.source.location));
}

TEST_F(CatalogTest, AnAttachThatJoinsALoadNeverGetsAnotherVariant) {
  LoadRequest converted = Source("a");
  converted.dtype = "bf16";
  scheduler_.Hold(Lane::kRead);
  Load(Source("a", "a"));
  const auto joined = Prepare("a", converted);
  scheduler_.Resume(Lane::kRead);

  EXPECT_THAT(*joined, FailsWith(Code::kConflict, "--dtype bf16"));
}

TEST_F(CatalogTest, AVariantIsNeverMistakenForItsSource) {
  WriteFile(sources_ / "f.safetensors", Safetensors({{"w", "F32", {4}, Pattern(16)}}));
  LoadRequest converted = Source("f");
  converted.dtype = "bf16";

  EXPECT_EQ(Must(*Prepare("", converted)), "f-bf16");
  EXPECT_THAT(*Prepare("f-bf16"), IsOk());
  EXPECT_THAT(*Prepare("f-bf16", Source("f")), FailsWith(Code::kConflict, "--dtype bf16"));
}

TEST_F(CatalogTest, NamesThatDifferGetPathsThatDiffer) {
  if (!kIsPosix) GTEST_SKIP() << "the store has no paths on Windows";
  std::set<std::string> paths;
  for (const char* name : {"org/name", "org+name", "org%2Bname", ".hidden", ".new-link"}) {
    Must(*Load(Source("a", name)));
  }
  const v1::GetStatusResponse status = Report();
  for (const v1::Model& model : status.models()) {
    EXPECT_TRUE(std::filesystem::exists(model.path())) << model.path();
    paths.insert(model.path());
  }
  EXPECT_EQ(paths.size(), 5);
}

}  // namespace
}  // namespace weightd::test
