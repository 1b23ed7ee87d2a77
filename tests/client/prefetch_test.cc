// What weightd_prefetch sends, and that it harms nothing when it fails.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weightd/weightd.hpp>

#include "tests/client/fake_daemon.h"

namespace weightd::test {
namespace {

using testing::HasSubstr;

std::string Bytes(std::string_view name, uint64_t offset, uint64_t bytes, int file = 0) {
  return fmt::format(
      "tensors {{ name: '{}' dtype: 'U8' shape: [{}] strides: [1] element_bytes: 1 offset: {} "
      "bytes: {} file: {} }}",
      name, bytes, offset, bytes, file);
}

class Prefetching : public ClientTest {
 protected:
  // Files in a model whose ranges cannot merge.
  static constexpr int kScattered = 1200;

  void SetUp() override {
    ServeModel({"tensors {" + Bytes("a.0", 0, 100) + Bytes("a.1", 128, 100) +
                Bytes("tied", 10, 20) + Bytes("a.*", 500'000, 8) + Bytes("b", 100'000, 50) +
                Bytes("empty", 300'000, 0) + "}"});
    ASSERT_EQ(Attach(), WEIGHTD_OK);
  }

  void AttachScattered() {
    Serve([this](const Session& session) {
      for (int file = 0; file < kScattered; ++file) SendFile(session);
      session.Send("attached { name: 'm' version: 'v1' }");
    });
    ASSERT_EQ(Attach(), WEIGHTD_OK);
  }

  weightd_status Prefetch(const std::vector<const char*>& names, uint32_t flags = 0) const {
    return weightd_prefetch(model_, names.data(), names.size(), flags);
  }

  std::string NextHint() const { return session_->Read()->prefetch().ShortDebugString(); }

  weightd_status Wait(std::function<void(const Session&)> script) {
    Serve(std::move(script));
    const weightd_status status = Prefetch({"b"}, WEIGHTD_PREFETCH_WAIT);
    server_.join();
    return status;
  }
};

TEST_F(Prefetching, SortsAndMergesRanges) {
  ASSERT_EQ(Prefetch({"b", "a.1", "tied", "a.0", "b", "empty"}), WEIGHTD_OK);
  EXPECT_EQ(NextHint(), "ranges { bytes: 228 } ranges { offset: 100000 bytes: 50 }");
  ASSERT_EQ(Prefetch({}), WEIGHTD_OK);
  EXPECT_EQ(NextHint(), "ranges { bytes: 1048576 }");
}

TEST_F(Prefetching, TakesAnExactNameBeforeAGlob) {
  ASSERT_EQ(Prefetch({"a.*"}), WEIGHTD_OK);
  EXPECT_EQ(NextHint(), "ranges { offset: 500000 bytes: 8 }");
  ASSERT_EQ(Prefetch({"a.?"}), WEIGHTD_OK);
  EXPECT_EQ(NextHint(), "ranges { bytes: 228 } ranges { offset: 500000 bytes: 8 }");
}

TEST_F(Prefetching, SendsNothingForBadArgumentsOrNoBytes) {
  EXPECT_EQ(Prefetch({"b", "c*"}), WEIGHTD_NOT_FOUND);
  EXPECT_THAT(weightd_last_error(), HasSubstr("'c*'"));
  EXPECT_EQ(Prefetch({"b", nullptr}), WEIGHTD_INVALID);
  EXPECT_EQ(weightd_prefetch(model_, nullptr, 1, 0), WEIGHTD_INVALID);
  EXPECT_EQ(weightd_prefetch(nullptr, nullptr, 0, 0), WEIGHTD_INVALID);
  EXPECT_EQ(Prefetch({"b"}, 1 << 9), WEIGHTD_UNSUPPORTED);
  EXPECT_EQ(Prefetch({"empty"}), WEIGHTD_OK);
  Detach();
  EXPECT_FALSE(session_->Read());
}

TEST_F(Prefetching, SplitsManyRangesIntoSmallFrames) {
  AttachScattered();
  ASSERT_EQ(Prefetch({}), WEIGHTD_OK);
  Detach();
  uint32_t files = 0;
  while (const std::optional<v1::ClientFrame> frame = session_->Read()) {
    EXPECT_LT(frame->ByteSizeLong(), 16'000);
    EXPECT_LT(frame->prefetch().ranges_size(), kScattered);
    for (const v1::FileRange& range : frame->prefetch().ranges()) EXPECT_EQ(range.file(), files++);
  }
  EXPECT_EQ(files, kScattered);
}

TEST_F(Prefetching, DropsHintsThatNobodyReads) {
  size_t accepted = 0;
  while (Prefetch({"b"}) == WEIGHTD_OK) ++accepted;
  EXPECT_EQ(Prefetch({"b"}), WEIGHTD_NO_ROOM);
  EXPECT_THAT(weightd_last_error(), HasSubstr("dropped"));
  for (; accepted > 0; --accepted) ASSERT_EQ(NextHint(), "ranges { offset: 100000 bytes: 50 }");
  EXPECT_EQ(Prefetch({"b"}), WEIGHTD_OK);
}

TEST_F(Prefetching, ThreadsAndAChildDoNotInterleave) {
  constexpr int kCalls = 30;
  AttachScattered();
  const auto send = [this] {
    for (int sent = 0; sent < kCalls;) sent += Prefetch({}) == WEIGHTD_OK ? 1 : 0;
  };
  const pid_t child = fork();
  if (child == 0) {
    send();
    _exit(0);
  }
  int ranges = 0;
  std::jthread reader([&] {
    while (const std::optional<v1::ClientFrame> frame = session_->Read()) {
      ranges += frame->prefetch().ranges_size();
      const auto& sent = frame->prefetch().ranges();
      for (int i = 1; i < sent.size(); ++i) EXPECT_EQ(sent[i].file(), sent[0].file() + i);
    }
  });
  {
    const std::jthread other(send);
    send();
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  Detach();
  reader.join();
  EXPECT_GE(ranges, 3 * kCalls * kScattered);
}

TEST_F(Prefetching, ADeadDaemonDoesNotAffectReads) {
  session_.reset();
  std::filesystem::remove(folder_ / "attach.sock");
  for (const uint32_t flags : {0U, uint32_t{WEIGHTD_PREFETCH_WAIT}}) {
    EXPECT_EQ(Prefetch({"b"}, flags), WEIGHTD_UNAVAILABLE);
    EXPECT_THAT(weightd_last_error(), HasSubstr("attach.sock"));
  }
  const auto* data = static_cast<const char*>(weightd_find_tensor(model_, "b")->data);
  EXPECT_EQ(std::string(data, 50), content_.substr(100'000, 50));
}

TEST_F(Prefetching, WaitsOnAConnectionOfItsOwn) {
  const Session lease = *std::move(session_);
  EXPECT_EQ(Wait([](const Session& session) {
              session.Send("progress { done_bytes: 1 }");
              session.Send("prefetched {}");
            }),
            WEIGHTD_OK);
  EXPECT_EQ(first_frame_.prefetch().ShortDebugString(),
            R"(version: "v1" ranges { offset: 100000 bytes: 50 })");
  EXPECT_FALSE(session_->ClientIsThere());
  EXPECT_TRUE(lease.ClientIsThere());
}

TEST_F(Prefetching, AWaitReportsWhatWentWrong) {
  EXPECT_EQ(Wait([](const Session& session) {
              session.Send("error { code: ERROR_CODE_BAD_FILE message: 'it shrank' }");
            }),
            WEIGHTD_BAD_FILE);
  EXPECT_STREQ(weightd_last_error(), "it shrank");
  EXPECT_EQ(Wait([](const Session& session) { session.SendBytes({"\1\0\0\0\xff", 5}); }),
            WEIGHTD_PROTOCOL);
  EXPECT_EQ(Wait([this](const Session&) { session_.reset(); }), WEIGHTD_UNAVAILABLE);
}

TEST_F(Prefetching, HasACppWrapper) {
  ServeModel({"tensors {" + Bytes("w", 8, 8) + "}"});
  const Model model("m", {.runtime_dir = folder_.path()});
  server_.join();
  EXPECT_EQ(model.Prefetch({"w"}), WEIGHTD_OK);
  EXPECT_EQ(NextHint(), "ranges { offset: 8 bytes: 8 }");
  EXPECT_EQ(model.Prefetch({"x"}), WEIGHTD_NOT_FOUND);
  EXPECT_THROW(model.PrefetchAndWait({"x"}), Exception);
  Serve([](const Session& session) { session.Send("prefetched {}"); });
  EXPECT_NO_THROW(model.PrefetchAndWait());
}

}  // namespace
}  // namespace weightd::test
