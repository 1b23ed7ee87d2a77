// weightd_upload, against the double of the driver in tests/gpu/double.
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "client/gpu/cuda.h"
#include "double/state.h"
#include "tests/client/served_model.h"
#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

using cuda_double::TheState;
using testing::HasSubstr;
using Kind = cuda_double::Region::Kind;

constexpr uint64_t kGpuBytes = 80 * kMiB;

class Upload : public ServedModel {
 protected:
  void SetUp() override {
    TheState() = {};
    for (const int device : {0, 1}) {
      Must(cuda_.retain_primary(&contexts_.at(device), device));
      const gpu::InContext scope(cuda_, contexts_.at(device));
      Must(cuda_.allocate(reinterpret_cast<gpu::Address*>(&memories_.at(device)), kGpuBytes));
    }
    stream_ = &TheState().streams.emplace_back(cuda_double::Stream{&TheState().primaries[0]});
    upload_.stream = stream_;
    AttachModel();
  }

  // Whatever a test did, a detach gives it all back.
  void TearDown() override {
    TheState().failures.clear();
    Detach();
    EXPECT_EQ(TheState().BytesOf(Kind::kRegistered) + TheState().BytesOf(Kind::kPinned), 0);
    EXPECT_THAT(TheState().events, testing::IsEmpty());
    EXPECT_EQ(TheState().pageable_copies, 0);
    EXPECT_EQ(cuda_double::CurrentContext(), nullptr);
    for (const int device : {0, 1}) {
      EXPECT_EQ(TheState().primaries[device].retained, 1);
      const gpu::InContext scope(cuda_, contexts_.at(device));
      Must(cuda_.free(reinterpret_cast<gpu::Address>(memories_.at(device))));
    }
  }

  // The daemon's next answer, as the text of its ranges.
  void Locks(const std::string& ranges, bool in_memory = true) {
    Serve([=](const Session& session) {
      session.Send(fmt::format("locked {{ ranges: [{}] in_memory: {} }}", ranges, in_memory));
    });
  }
  static std::string Everything() {
    return fmt::format("{{ bytes: {} }}, {{ file: 1 bytes: {} }}", kModelBytes, kFileBytes);
  }
  static void OutliveTheAnswer() { std::this_thread::sleep_for(std::chrono::milliseconds(1050)); }

  // Wipes the destinations first. A later call may ask again, and then finds no daemon that
  // answers.
  weightd_status Send(const std::vector<weightd_transfer>& transfers) {
    for (const weightd_transfer& each : transfers) std::memset(each.destination, 0, each.bytes);
    const weightd_status status =
        weightd_upload(model_, transfers.data(), transfers.size(), &upload_, &result_);
    if (server_.joinable()) server_.join();
    DropUnanswered();
    return status;
  }

  void ExpectSent(const std::vector<weightd_transfer>& transfers, weightd_upload_path path,
                  const std::string& why = "") {
    ASSERT_EQ(Send(transfers), WEIGHTD_OK) << weightd_last_error();
    stream_->Finish();
    EXPECT_TRUE(Arrived(transfers));
    EXPECT_EQ(result_.path, path) << result_.why_staged;
    EXPECT_THAT(result_.why_staged, HasSubstr(why));
    EXPECT_EQ(result_.why_staged[0] == 0, why.empty());
    uint64_t bytes = 0;
    for (const weightd_transfer& each : transfers) bytes += each.bytes;
    EXPECT_EQ(result_.direct_bytes + result_.staged_bytes, bytes);
  }

  std::vector<weightd_transfer> Plain(int device = 0) const {
    return Whole({"other", "large", "empty", "small"}, memories_.at(device));
  }

  static void* PerThreadStream() {
    return reinterpret_cast<void*>(2);  // NOLINT(performance-no-int-to-ptr)
  }

  const gpu::Cuda& cuda_ = *Must(gpu::Cuda::Open());
  std::array<gpu::Context, 2> contexts_{};
  std::array<char*, 2> memories_{};
  cuda_double::Stream* stream_ = nullptr;
  weightd_upload_options upload_ = WEIGHTD_UPLOAD_OPTIONS_INIT;
  weightd_upload_result result_ = WEIGHTD_UPLOAD_RESULT_INIT;
};

TEST_F(Upload, WhatIsLockedGoesDirectlyAndIsRegisteredOnce) {
  Locks(Everything());
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_DIRECT);
  EXPECT_EQ(first_frame_.query_locked().version(), "v1");
  EXPECT_EQ(TheState().BytesOf(Kind::kRegistered), RoundUp(kModelBytes, 4096) + kFileBytes);
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_DIRECT);
  EXPECT_EQ(TheState().calls["cuMemHostRegister_v2"], 3);
  EXPECT_EQ(TheState().BytesOf(Kind::kPinned), 0);
}

TEST_F(Upload, RegistersNoMoreThanAWindowAndLeavesTheTensorsOwnAddressesAlone) {
  Locks(Everything());
  ExpectSent(Whole({"small"}, memories_[0]), WEIGHTD_UPLOAD_PATH_DIRECT);
  EXPECT_EQ(TheState().BytesOf(Kind::kRegistered), 64 * kMiB);
  EXPECT_FALSE(TheState().Overlaps(weightd_file_at(model_, 0)->data, kModelBytes));
}

TEST_F(Upload, RegistersOnlyTheLockedPart) {
  Locks(fmt::format("{{ offset: {0} bytes: {0} }}, {{ offset: {1} bytes: {2} }}", 16 * kMiB,
                    48 * kMiB, 20 * kMiB));
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_MIXED, "has not locked");
  EXPECT_EQ(result_.direct_bytes, 36 * kMiB);
  EXPECT_EQ(TheState().BytesOf(Kind::kRegistered), 36 * kMiB);
}

TEST_F(Upload, GivesBackWhatTheDaemonUnlocksOnceItsCopiesAreDone) {
  Locks(Everything());
  const auto earlier = Whole({"large"}, memories_[0]);
  ASSERT_EQ(Send(earlier), WEIGHTD_OK);
  OutliveTheAnswer();
  Locks(fmt::format("{{ bytes: {} }}", 16 * kMiB));
  const auto later = Whole({"small"}, memories_[0] + 75 * kMiB);
  ExpectSent(later, WEIGHTD_UPLOAD_PATH_DIRECT);
  EXPECT_TRUE(Arrived(earlier));
  ExpectSent(later, WEIGHTD_UPLOAD_PATH_DIRECT);
  EXPECT_EQ(TheState().BytesOf(Kind::kRegistered), 16 * kMiB);
}

TEST_F(Upload, WithoutTheDaemonKeepsItsRegistrationsAndStagesTheRest) {
  Locks(Everything());
  ExpectSent(Whole({"other"}, memories_[0]), WEIGHTD_UPLOAD_PATH_DIRECT);
  OutliveTheAnswer();
  std::filesystem::remove(folder_ / "attach.sock");
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_MIXED, "cannot learn what is locked");
  EXPECT_EQ(result_.direct_bytes, kFileBytes);
}

TEST_F(Upload, StagesIfTheDaemonIsSilentOrMakesNoSense) {
  const auto small = [&] { return Whole({"small"}, memories_[0]); };
  for (const char* ranges :
       {"{ file: 2 bytes: 1 }", "{ bytes: 1000000000 }", "{ offset: 1 bytes: 1 }",
        "{ bytes: 8192 }, { offset: 4096 bytes: 1 }"}) {
    Locks(ranges);
    ExpectSent(small(), WEIGHTD_UPLOAD_PATH_STAGED, "malformed");
    AttachModel();
  }
  Serve([](const Session&) {});
  ExpectSent(small(), WEIGHTD_UPLOAD_PATH_STAGED, "said nothing for 2 s");
}

TEST_F(Upload, StagesStridedTensors) {
  Locks(Everything());
  ExpectSent(Whole({"padded", "small", "transposed"}, memories_[0]), WEIGHTD_UPLOAD_PATH_MIXED,
             "'transposed' is not contiguous");
  EXPECT_EQ(result_.direct_bytes, 1000);
}

TEST_F(Upload, StagesWhereRegisteringIsNotPossible) {
  TheState().attributes[gpu::kCanPinReadOnly] = 0;
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_STAGED, "cannot register read-only memory");
  TheState().attributes[gpu::kCanPinReadOnly] = 1;
  options_.flags = WEIGHTD_ATTACH_COPY_ON_WRITE;
  AttachModel();
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_STAGED, "copy-on-write");
  EXPECT_EQ(TheState().calls["cuMemHostRegister_v2"], 0);
}

TEST_F(Upload, AnOlderDriverIsNotGivenTheFilesOfADrive) {
  TheState().version = 12'070;
  Locks(Everything(), /*in_memory=*/false);
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_STAGED, "--backing copy");
  AttachModel();
  Locks(Everything());
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_DIRECT);
}

TEST_F(Upload, AGpuOnTheHostsPageTablesNeedsNoReadOnlyFlag) {
  TheState().attributes = {{gpu::kCanPinReadOnly, 0}, {gpu::kUsesHostPageTables, 1}};
  Locks(Everything());
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_DIRECT);
}

TEST_F(Upload, ADetachWaitsForItsCopiesAndSparesAnotherStreamsCapture) {
  TheState().streams.push_back({.context = stream_->context, .capturing = true});
  Locks(Everything());
  const auto transfers = Whole({"small", "transposed"}, memories_[0]);
  const std::array expected{Expected(transfers[0]), Expected(transfers[1])};
  ASSERT_EQ(Send(transfers), WEIGHTD_OK);
  EXPECT_EQ(stream_->queued.size(), 2);
  Detach();
  for (const size_t i : {0, 1}) {
    EXPECT_EQ(std::string_view(static_cast<char*>(transfers[i].destination), transfers[i].bytes),
              expected.at(i));
  }
  EXPECT_EQ(cuda_double::CaptureMode(), 0);
}

TEST_F(Upload, GoesOnAfterARefusedRegistrationAndDoesNotAskAgain) {
  TheState().failures["cuMemHostRegister_v2"] = {.code = 801, .spared = 1};
  Locks(Everything());
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_MIXED,
             "cuMemHostRegister_v2: the double says no, CUDA error 801");
  EXPECT_EQ(result_.direct_bytes, 64 * kMiB - 3);
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_MIXED, "CUDA error 801");
  EXPECT_EQ(TheState().calls["cuMemHostRegister_v2"], 2);
}

TEST_F(Upload, TheRingIsSmallAndNoBufferIsFilledBeforeItIsEmptied) {
  upload_.flags = WEIGHTD_UPLOAD_STAGED;
  for (const uint32_t threads : {1, 2, 8, 1}) {
    upload_.threads = threads;
    ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_STAGED);
  }
  EXPECT_EQ(TheState().BytesOf(Kind::kPinned), 11 * 4 * kMiB);
  EXPECT_EQ(TheState().calls["cuMemHostRegister_v2"], 0);
}

TEST_F(Upload, ReturnsWithCopiesQueuedAndLaterCallsRespectThem) {
  upload_ = {sizeof upload_, WEIGHTD_UPLOAD_STAGED, stream_, 1};
  std::vector<weightd_transfer> all;
  for (uint64_t i = 0; i < 20; ++i) {
    all.push_back({Tensor("large"), memories_[0] + i * 1000, i * 5000, 1000});
    ASSERT_EQ(Send({all.back()}), WEIGHTD_OK);
    EXPECT_FALSE(Arrived({all.back()}));
  }
  const auto expected = Expected(all.back());
  const std::vector<weightd_transfer> early(all.begin(), all.begin() + 16);
  EXPECT_TRUE(Arrived(early));
  Detach();
  EXPECT_EQ(std::string_view(memories_[0] + 19'000, 1000), expected);
}

TEST_F(Upload, NeverWaitsForAnotherStream) {
  upload_ = {sizeof upload_, WEIGHTD_UPLOAD_STAGED, nullptr, 1};
  const auto stalled = Whole({"small"}, memories_[0] + 75 * kMiB);
  ASSERT_EQ(Send(stalled), WEIGHTD_OK);
  upload_.stream = stream_;
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_STAGED);
  EXPECT_FALSE(Arrived(stalled));
}

TEST_F(Upload, ABackedUpStreamKeepsToOneRing) {
  upload_ = {sizeof upload_, WEIGHTD_UPLOAD_STAGED, nullptr, 1};
  for (void* backed_up : {upload_.stream, PerThreadStream()}) {
    const auto small = Whole({"small"}, memories_[0]);
    for (int burst = 0; burst < 5; ++burst) {
      upload_.stream = backed_up;
      for (int i = 0; i < 4; ++i) ASSERT_EQ(Send(small), WEIGHTD_OK);
      upload_.stream = stream_;
      ExpectSent(Whole({"small"}, memories_[0] + kMiB), WEIGHTD_UPLOAD_PATH_STAGED);
    }
    EXPECT_EQ(TheState().BytesOf(Kind::kPinned), 2 * 16 * kMiB);
    AttachModel();
  }
}

TEST_F(Upload, EachThreadsDefaultStreamIsItsOwn) {
  Locks(Everything());
  upload_.stream = PerThreadStream();
  upload_.threads = 1;
  const auto stalled = Whole({"other", "transposed"}, memories_[0] + 75 * kMiB);
  ASSERT_EQ(Send(stalled), WEIGHTD_OK);
  std::jthread([&] {
    ASSERT_EQ(Send(Whole({"small"}, memories_[0])), WEIGHTD_OK);
    OutliveTheAnswer();
    Locks("");
    ASSERT_EQ(Send(Plain()), WEIGHTD_OK);
  }).join();
  EXPECT_FALSE(Arrived({stalled[1]}));
  EXPECT_EQ(TheState().BytesOf(Kind::kRegistered), kFileBytes);
}

TEST_F(Upload, AThreadDoesNotWaitForTheStreamOfOneThatEnded) {
  upload_ = {sizeof upload_, WEIGHTD_UPLOAD_STAGED, PerThreadStream(), 1};
  const auto stalled = Whole({"small"}, memories_[0] + 75 * kMiB);
  std::jthread([&] { ASSERT_EQ(Send(stalled), WEIGHTD_OK); }).join();
  std::jthread([&] { ASSERT_EQ(Send(Plain()), WEIGHTD_OK); }).join();
  EXPECT_FALSE(Arrived(stalled));
}

TEST_F(Upload, AStalledStreamKeepsOnlyWhatItReadsRegistered) {
  Locks(Everything());
  upload_.stream = nullptr;
  ASSERT_EQ(Send(Whole({"other"}, memories_[0] + 75 * kMiB)), WEIGHTD_OK);
  upload_.stream = stream_;
  ASSERT_EQ(Send(Whole({"small"}, memories_[0])), WEIGHTD_OK);
  stream_->Finish();
  OutliveTheAnswer();
  Locks("");
  ExpectSent(Whole({"small"}, memories_[0]), WEIGHTD_UPLOAD_PATH_STAGED, "has not locked");
  EXPECT_EQ(TheState().BytesOf(Kind::kRegistered), kFileBytes);
}

TEST_F(Upload, KeepsItsPlaceAmongTheCallersWork) {
  Locks(Everything());
  const std::string other(1000, 'x');
  const auto queue = [&](char* into) {
    stream_->queued.push_back({reinterpret_cast<std::byte*>(into),
                               reinterpret_cast<const std::byte*>(other.data()), other.size()});
  };
  const auto transfers = Whole({"small", "transposed", "other"}, memories_[0]);
  queue(static_cast<char*>(transfers[0].destination));
  queue(static_cast<char*>(transfers[1].destination));
  ASSERT_EQ(Send(transfers), WEIGHTD_OK);
  queue(static_cast<char*>(transfers[2].destination));
  stream_->Finish();
  EXPECT_TRUE(Arrived({transfers[0], transfers[1]}));
  EXPECT_EQ(std::string_view(static_cast<char*>(transfers[2].destination), 1000), other);
}

TEST_F(Upload, ADefaultStreamIsTheCallersOnTheDestinationsDevice) {
  upload_.flags = WEIGHTD_UPLOAD_STAGED;
  upload_.threads = 4;
  for (const uintptr_t special : {0, 1, 2}) {
    upload_.stream = reinterpret_cast<void*>(special);  // NOLINT(performance-no-int-to-ptr)
    for (const int device : {0, 1}) {
      {
        const gpu::InContext scope(cuda_, contexts_[0]);
        ASSERT_EQ(Send(Plain(device)), WEIGHTD_OK) << weightd_last_error();
        EXPECT_EQ(cuda_double::CurrentContext(), &TheState().primaries[0]);
      }
      const gpu::InContext scope(cuda_, contexts_.at(device));
      Must(cuda_.await_stream(static_cast<gpu::Stream>(upload_.stream)));
      EXPECT_TRUE(Arrived(Plain(device)));
    }
  }
}

TEST_F(Upload, ThreadsFeedSeveralGpusAtOnce) {
  Locks(fmt::format("{{ bytes: {} }}", 32 * kMiB));
  {
    std::vector<std::jthread> threads;
    for (const int device : {0, 1}) {
      threads.emplace_back([this, transfers = Plain(device)] {
        EXPECT_EQ(weightd_upload(model_, transfers.data(), transfers.size(), nullptr, nullptr),
                  WEIGHTD_OK);
      });
    }
  }
  for (cuda_double::Stream& stream : TheState().streams) stream.Finish();
  EXPECT_TRUE(Arrived(Plain(0)));
  EXPECT_TRUE(Arrived(Plain(1)));
  EXPECT_EQ(TheState().BytesOf(Kind::kRegistered), 32 * kMiB);
}

TEST_F(Upload, AnyFailureOfTheDriverLeavesNothingUnderWayAndTheNextCallWorks) {
  upload_.threads = 2;
  const std::vector<std::pair<std::string, int>> steps{{"cuInit", 0},
                                                       {"cuPointerGetAttribute", 0},
                                                       {"cuStreamGetCtx", 0},
                                                       {"cuCtxPushCurrent_v2", 0},
                                                       {"cuStreamIsCapturing", 0},
                                                       {"cuMemcpyHtoDAsync_v2", 0},
                                                       {"cuMemcpyHtoDAsync_v2", 6},
                                                       {"cuEventCreate", 0},
                                                       {"cuEventRecord", 0},
                                                       {"cuEventCreate", 3},
                                                       {"cuMemHostAlloc", 0},
                                                       {"cuMemHostAlloc", 4},
                                                       {"cuEventRecord", 2},
                                                       {"cuEventSynchronize", 1}};
  for (const auto& [name, spared] : steps) {
    SCOPED_TRACE(name);
    AttachModel();
    const std::vector<weightd_transfer> transfers{{Tensor("large"), memories_[0], 0, 34 * kMiB}};
    TheState().failures[name] = {.code = 999, .spared = spared, .once = true};
    Locks(fmt::format("{{ bytes: {} }}", 2 * kMiB));
    const int freed = TheState().calls["cuMemFreeHost"];
    EXPECT_NE(weightd_upload(model_, transfers.data(), 1, &upload_, &result_), WEIGHTD_OK);
    EXPECT_THAT(weightd_last_error(), HasSubstr(name + ": the double says no, CUDA error 999"));
    EXPECT_THAT(stream_->queued, testing::IsEmpty());
    EXPECT_EQ(TheState().calls["cuMemFreeHost"], freed);  // That would wait for other streams.
    EXPECT_EQ(result_.path, WEIGHTD_UPLOAD_PATH_NONE);
    ExpectSent(transfers, WEIGHTD_UPLOAD_PATH_MIXED, "lock");
  }
}

TEST_F(Upload, SaysWhatIsWrongWithACall) {
  const auto expect = [&](const weightd_transfer& transfer, weightd_status status,
                          const char* text) {
    EXPECT_EQ(weightd_upload(model_, &transfer, 1, &upload_, &result_), status);
    EXPECT_THAT(weightd_last_error(), HasSubstr(text));
  };
  upload_.flags = WEIGHTD_UPLOAD_STAGED;
  const weightd_transfer good = Whole({"small"}, memories_[0])[0];
  std::string host(1000, 0);
  expect(Whole({"small"}, host.data())[0], WEIGHTD_INVALID, "use weightd_copy");
  expect(Whole({"small"}, memories_[0] + kGpuBytes - 999)[0], WEIGHTD_INVALID,
         "room for all of it");
  TheState().failures["cuMemHostAlloc"] = {.code = 2, .once = true};
  expect(good, WEIGHTD_NO_ROOM, "cuMemHostAlloc");
  TheState().failures["cuStreamIsCapturing"] = {.code = gpu::kJoinsACapture, .once = true};
  expect(good, WEIGHTD_UNSUPPORTED, "capturing a graph");
  stream_->capturing = true;
  expect(good, WEIGHTD_UNSUPPORTED, "capturing a graph");
  upload_.flags = 2;
  expect(good, WEIGHTD_UNSUPPORTED, "newer library");
  upload_.struct_size = 0;
  expect(good, WEIGHTD_INVALID, "WEIGHTD_UPLOAD_OPTIONS_INIT");
  result_.struct_size = 0;
  expect(good, WEIGHTD_INVALID, "WEIGHTD_UPLOAD_RESULT_INIT");
}

TEST_F(Upload, AFileThatShrankIsAnErrorOnEitherPath) {
  std::filesystem::resize_file(folder_ / "large", 21 * kMiB);
  Locks(Everything());
  EXPECT_EQ(Send(Plain()), WEIGHTD_BAD_FILE);
  EXPECT_THAT(stream_->queued, testing::IsEmpty());
}

TEST_F(Upload, AForkedChildIsRefusedAndDetachesWithoutTheDriver) {
  Locks(Everything());
  ExpectSent(Plain(), WEIGHTD_UPLOAD_PATH_DIRECT);
  const pid_t child = fork();
  if (child == 0) {
    const auto before = TheState().calls;
    const bool refused = Send(Whole({"small"}, memories_[0])) == WEIGHTD_UNSUPPORTED;
    Detach();
    _exit(refused && TheState().calls == before ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Upload, AttachingNearAGpuChecksThatItIsThere) {
  options_.flags = WEIGHTD_ATTACH_NEAR_GPU;
  options_.gpu = 1;
  AttachModel();
  EXPECT_THAT(request_.allowed_cpus(), testing::Not(testing::IsEmpty()));
  options_.gpu = 2;
  ExpectFailure(WEIGHTD_INVALID, "there is no GPU 2: the driver shows 2");
  options_.flags |= WEIGHTD_ATTACH_NODE;
  ExpectFailure(WEIGHTD_INVALID, "give only one");
}

}  // namespace
}  // namespace weightd::test
