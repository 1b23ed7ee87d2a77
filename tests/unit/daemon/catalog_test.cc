// Orders of events that a running daemon meets too seldom to test there.
#include <array>

#include "tests/unit/daemon/catalog_fixture.h"

namespace weightd::test {
namespace {

using catalog::Lane;
using CatalogTest = CatalogFixture;
using namespace std::chrono_literals;

TEST_F(CatalogTest, ALoadGoesOnWhileAnyCallerWaits) {
  scheduler_.Hold(Lane::kBulk);
  const auto first = Load(Source("a", "one"));
  const auto second = Load(Source("a", "two"));
  catalog_.Cancel(first.id);
  scheduler_.Resume(Lane::kBulk);

  EXPECT_THAT(*first, FailsWith(Code::kCancelled, "cancelled"));
  EXPECT_EQ(Must(*second), "two");
  EXPECT_EQ(Report().models_size(), 1);
}

TEST_F(CatalogTest, ACancelledLoadLeavesNothing) {
  scheduler_.Hold(Lane::kBulk);
  catalog_.Cancel(Load(Source("a")).id);
  scheduler_.Resume(Lane::kBulk);

  EXPECT_EQ(Report().used_bytes(), 0);
  EXPECT_EQ(StoreEntries(), 0);
}

TEST_F(CatalogTest, ALoadWaitsForTheRoomOfOneThatIsBeingCancelled) {
  Must(*Load(Source("a")));
  scheduler_.Hold(Lane::kBulk);
  catalog_.Cancel(Load(Source("b")).id);
  const auto again = Load(Source("b"));
  EXPECT_FALSE(again.came());
  scheduler_.Resume(Lane::kBulk);

  EXPECT_EQ(Must(*again), "b");
  EXPECT_EQ(StoreEntries(), 2);
}

TEST_F(CatalogTest, OfTwoLoadsOfOneNameTheLaterWinsHoweverSlowTheEarlier) {
  Must(*Load(Source("b", "other")));
  scheduler_.Hold(Lane::kBulk);
  const auto slow = Load(Source("a", "name"));
  Must(*Load(Source("b", "name")));
  scheduler_.Resume(Lane::kBulk);
  scheduler_.Advance(5s);

  EXPECT_THAT(*slow, FailsWith(Code::kConflict, "later load"));
  EXPECT_EQ(Must(catalog_.Find("name")).version, Must(catalog_.Find("other")).version);
  EXPECT_EQ(StoreEntries(), 1);
}

TEST_F(CatalogTest, UnloadEndsALoadOfThatName) {
  scheduler_.Hold(Lane::kBulk);
  const auto load = Load(Source("a"));
  EXPECT_THAT(*Unload("a"), IsOk());
  scheduler_.Resume(Lane::kBulk);

  EXPECT_THAT(*load, FailsWith(Code::kCancelled, "unloaded"));
  EXPECT_EQ(Report().used_bytes(), 0);
}

TEST_F(CatalogTest, AVersionNamedAgainWhileBeingCollectedSurvives) {
  Must(*Load(Source("a")));
  scheduler_.Hold(Lane::kUpkeep);
  const auto unload = Unload("a");
  Must(*Load(Source("a", "again")));
  scheduler_.Resume(Lane::kUpkeep);

  EXPECT_THAT(*unload, IsOk());
  EXPECT_TRUE(std::filesystem::exists(Report().models(0).path()));
}

TEST_F(CatalogTest, AnAttachWaitsForTheLoadOfItsName) {
  scheduler_.Hold(Lane::kBulk);
  Load(Source("a", "name"));
  const auto attach = Prepare("name");
  EXPECT_FALSE(attach.came());
  scheduler_.Resume(Lane::kBulk);

  EXPECT_EQ(Must(*attach), "name");
  EXPECT_EQ(StoreEntries(), 1);
}

TEST_F(CatalogTest, AnAttachBySourceNeverReplacesAModel) {
  Must(*Load(Source("a", "b")));
  const std::string version = Must(catalog_.Find("b")).version;

  EXPECT_EQ(Must(*Prepare("", Source("b"))), "b-2");
  EXPECT_EQ(Must(*Prepare("", Source("b"))), "b-2");
  EXPECT_EQ(Must(*Prepare("", Source("a", "", v1::BACKING_AUTO))), "b");
  EXPECT_EQ(Must(catalog_.Find("b")).version, version);
}

TEST_F(CatalogTest, ASourceThatChangesDuringItsLoadIsRefused) {
  for (const v1::Backing backing : {v1::BACKING_MAP, v1::BACKING_COPY}) {
    const v1::LoadRequest request = Source(v1::Backing_Name(backing), "", backing);
    scheduler_.Hold(Lane::kBulk);
    const auto load = Load(request);
    std::filesystem::resize_file(request.source().location(), kModelBytes / 2);
    scheduler_.Resume(Lane::kBulk);

    EXPECT_THAT(*load, FailsWith(Code::kBadFile, "truncated"));
    EXPECT_THAT(*load, FailsWith(Code::kBadFile, request.source().location()));
    EXPECT_EQ(Report().used_bytes(), 0);
    EXPECT_EQ(StoreEntries(), 0);
  }
}

TEST_F(CatalogTest, LoadingAModelsOwnPathLeavesThatPathWorking) {
  for (const v1::Backing backing : {v1::BACKING_MAP, v1::BACKING_COPY}) {
    v1::LoadRequest request = Source("a", "name", backing);
    Must(*Load(request));
    const std::string path = Report().models(0).path();
    request.mutable_source()->set_location(path);

    EXPECT_EQ((*Load(request)).ok(), backing == v1::BACKING_MAP);
    EXPECT_EQ(ReadFile(path), ReadFile(sources_ / "a.safetensors"));
    EXPECT_EQ(StoreEntries(), 1);
  }
}

TEST_F(CatalogTest, AClientThatComesDuringTheSearchForRoomKeepsItsModel) {
  Must(*Load(Source("oldest")));
  scheduler_.Advance(1s);
  Must(*Load(Source("newer")));
  scheduler_.Hold(Lane::kInspect);
  const auto load = Load(Source("c"));
  scheduler_.RunOne(Lane::kInspect);  // The headers; the search for idle models is next.
  Must(catalog_.Attach("oldest", {}));
  scheduler_.Resume(Lane::kInspect);

  EXPECT_THAT(*load, IsOk());
  EXPECT_NE(Must(catalog_.Find("oldest")).content, nullptr);
  EXPECT_EQ(Must(catalog_.Find("newer")).content, nullptr);
}

TEST_F(CatalogTest, LoadsThatRaceNeverCountOnTheSameRoom) {
  scheduler_.Hold(Lane::kBulk);
  const std::array loads = {Load(Source("a")), Load(Source("b")), Load(Source("c"))};
  EXPECT_LE(Report().used_bytes(), kMiB);
  scheduler_.Resume(Lane::kBulk);

  EXPECT_THAT(*loads[0], IsOk());
  EXPECT_THAT(*loads[1], IsOk());
  EXPECT_THAT(*loads[2], FailsWith(Code::kNoRoom, "budget"));
}

TEST_F(CatalogTest, WarmingAnEvictedModelNeverUndoesItsReplacement) {
  Must(*Load(Source("a", "name")));
  Must(*Load(Source("b", "other")));
  catalog_.Evict("name", Answer<uint64_t>().Receiver());
  scheduler_.Settle();
  scheduler_.Hold(Lane::kBulk);
  const auto attach = Prepare("name");
  Must(*Load(Source("b", "name")));
  scheduler_.Resume(Lane::kBulk);

  EXPECT_EQ(Must(*attach), "name");
  EXPECT_EQ(Must(catalog_.Find("name")).version, Must(catalog_.Find("other")).version);
  EXPECT_EQ(StoreEntries(), 1);
}

TEST_F(CatalogTest, TheIdleTimeoutRunsFromTheLastDetach) {
  v1::LoadRequest request = Source("a");
  request.set_idle_timeout_seconds(60);
  Must(*Load(request));
  const catalog::Id lease = Must(catalog_.Attach("a", {})).lease;
  scheduler_.Advance(90s);
  catalog_.Detach(lease);
  scheduler_.Advance(58s);
  EXPECT_EQ(Report().models(0).state(), v1::Model::STATE_SERVING);
  scheduler_.Advance(4s);
  EXPECT_EQ(Report().models(0).state(), v1::Model::STATE_EVICTED);
  EXPECT_EQ(Report().used_bytes(), 0);
}

TEST_F(CatalogTest, NamesThatDifferGetPathsThatDiffer) {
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
