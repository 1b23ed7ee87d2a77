// What an attached model offers, and how it behaves in its host process.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>
#include <weightd/weightd.hpp>

#include "common/base/frame.h"
#include "common/os/page_table.h"
#include "tests/client/fake_daemon.h"
#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kTensors = R"(tensors {
  tensors { name: 'w' dtype: 'BF16' shape: [2, 3] strides: [3, 1] offset: 24 bytes: 12
            element_bytes: 2 scale: 0.5 }
  tensors { name: 'a\000b' dtype: 'NEW' shape: [256] strides: [1] offset: 8192 bytes: 144 }
  tensors { name: '' dtype: 'U8' shape: [0] strides: [1] offset: 1048576 element_bytes: 1 }
})";

class Attached : public ClientTest {
 protected:
  char* FileData() const {
    return static_cast<char*>(const_cast<void*>(weightd_file_at(model_, 0)->data));
  }
  bool IsMapped(size_t offset) const {
    return Must(os::IsMapped(reinterpret_cast<std::byte*>(FileData()) + offset));
  }
};

TEST_F(Attached, DescribesTensorsMetadataAndFiles) {
  ServeModel({kTensors, "metadata { key: 'z' value: '1\\0002' }", "metadata { key: 'a' }"});
  const Model model("m", {.runtime_dir = folder_.path()});
  EXPECT_EQ(model.name(), "m");
  EXPECT_EQ(model.version(), "v1");
  EXPECT_EQ(model.format(), "safetensors");
  EXPECT_EQ(model.bytes(), kFileBytes);
  EXPECT_STREQ(model.files()[0].name, "weights");

  const weightd_tensor& w = model["w"];
  EXPECT_STREQ(w.dtype, "BF16");
  EXPECT_THAT(std::vector(w.shape, w.shape + w.rank), ElementsAre(2, 3));
  EXPECT_THAT(std::vector(w.strides, w.strides + w.rank), ElementsAre(3, 1));
  EXPECT_EQ(w.alignment, 8);
  EXPECT_EQ(w.scale, 0.5);
  EXPECT_TRUE(w.contiguous);
  EXPECT_EQ(std::string(static_cast<const char*>(w.data), w.bytes), content_.substr(24, 12));

  const weightd_tensor& blocks = model[std::string_view("a\0b", 3)];
  EXPECT_EQ(blocks.packed_bytes, 144);
  EXPECT_EQ(blocks.alignment, 4096);
  EXPECT_EQ(blocks.scale, 1);
  EXPECT_EQ(model[""].bytes, 0);
  EXPECT_EQ(std::distance(model.tensors().begin(), model.tensors().end()), 3);
  EXPECT_EQ(weightd_tensor_at(model.get(), 3), nullptr);
  EXPECT_THROW(model["a"], Exception);

  EXPECT_STREQ(model.metadata()[0].key, "a");
  EXPECT_EQ(model.FindMetadata("z"), std::string("1\0002", 3));
  EXPECT_FALSE(model.FindMetadata("m"));
}

TEST_F(Attached, FindsEachOfManyTensors) {
  constexpr size_t kCount = 100'000;
  Serve([&](const Session& session) {
    SendFile(session);
    v1::DaemonFrame frame;
    for (size_t i = 0; i < kCount; ++i) {
      frame.mutable_tensors()->add_tensors()->set_name(std::to_string(i));
    }
    session.SendBytes(Frame(frame.SerializeAsString()));
    session.Send("attached {}");
  });
  ASSERT_EQ(Attach(), WEIGHTD_OK);
  ASSERT_EQ(weightd_tensor_count(model_), kCount);
  for (size_t i = 0; i <= kCount; ++i) {
    ASSERT_EQ(weightd_find_tensor(model_, std::to_string(i).c_str()), weightd_tensor_at(model_, i));
  }
}

TEST_F(Attached, ListsTheRequiredTensorsThatAreAbsent) {
  const std::array names = {"w", "x", "y"};
  options_.required = names.data();
  options_.required_count = 1;
  ServeModel({kTensors});
  EXPECT_EQ(Attach(), WEIGHTD_OK);
  options_.required_count = names.size();
  ServeModel({kTensors});
  ExpectFailure(WEIGHTD_MISSING_TENSORS, "2 required tensors: 'x', 'y'");
}

TEST_F(Attached, ReadsAnyPartOfAnyLayoutPacked) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const auto pick = [&](uint64_t count) -> uint64_t { return random() % count; };
    const uint64_t element = 1U << pick(3);
    const std::array shape = {1 + pick(4), 1 + pick(4), 1 + pick(4)};
    const std::array strides = {pick(20), pick(2) != 0 ? shape[2] : pick(9), pick(3)};
    std::string packed;
    uint64_t at = 0;
    for (uint64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
      at = i / shape[2] / shape[1] * strides[0] + i / shape[2] % shape[1] * strides[1] +
           i % shape[2] * strides[2];
      packed += content_.substr(7 + at * element, element);
    }
    const std::string fields = fmt::format(
        "shape: [{}, {}, {}] strides: [{}, {}, {}] offset: 7 bytes: {} element_bytes: {}", shape[0],
        shape[1], shape[2], strides[0], strides[1], strides[2], (at + 1) * element, element);
    SCOPED_TRACE(fields);
    ServeModel({"tensors { tensors { " + fields + " } }"});
    ASSERT_EQ(Attach(), WEIGHTD_OK) << weightd_last_error();
    const weightd_tensor* tensor = weightd_tensor_at(model_, 0);
    ASSERT_EQ(tensor->packed_bytes, packed.size());
    for (uint64_t offset = 0; offset <= packed.size(); ++offset) {
      std::string part(pick(packed.size() - offset + 1), '\0');
      ReadTensor(*tensor, offset, part.data(), part.size());
      ASSERT_EQ(part, packed.substr(offset, part.size()));
    }
    EXPECT_EQ(weightd_read_tensor(tensor, 1, packed.data(), packed.size()), WEIGHTD_INVALID);
  }
}

TEST_F(Attached, IsReadOnlyForGood) {
  ServeModel();
  ASSERT_EQ(Attach(), WEIGHTD_OK);
  EXPECT_EQ(mprotect(FileData(), kFileBytes, PROT_READ | PROT_WRITE), -1);
  EXPECT_EQ(errno, EACCES);
}

TEST_F(Attached, CopyOnWriteKeepsChangesPrivate) {
  options_.flags = WEIGHTD_ATTACH_COPY_ON_WRITE;
  ServeModel();
  ASSERT_EQ(Attach(), WEIGHTD_OK);
  FileData()[5] ^= 1;
  EXPECT_NE(FileData()[5], content_[5]);
  EXPECT_TRUE(ReadFile(folder_ / "weights") == content_);
}

TEST_F(Attached, MapsResidentRangesUpFrontUnlessLazy) {
  const auto script = [&](const Session& session) {
    SendFile(session, "resident { offset: 100 bytes: 100 }");
    session.Send("attached {}");
  };
  Serve(script);
  ASSERT_EQ(Attach(), WEIGHTD_OK);
  EXPECT_TRUE(IsMapped(0));

  options_.flags = WEIGHTD_ATTACH_LAZY;
  Serve(script);
  ASSERT_EQ(Attach(), WEIGHTD_OK);
  EXPECT_FALSE(IsMapped(0));
  EXPECT_EQ(FileData()[0], content_[0]);
}

TEST_F(Attached, OutlivesTheDaemonAndDetachUnmaps) {
  ServeModel();
  ASSERT_EQ(Attach(), WEIGHTD_OK);
  session_.reset();
  EXPECT_TRUE(std::string_view(FileData(), kFileBytes) == content_);
  Detach();
  EXPECT_THAT(ReadFile("/proc/self/maps"), testing::Not(HasSubstr(folder_ / "weights")));
}

TEST_F(Attached, AForkedChildReadsAndLeavesItsParentsLease) {
  ServeModel();
  ASSERT_EQ(Attach(), WEIGHTD_OK);
  const pid_t child = fork();
  if (child == 0) {
    const bool same = std::string_view(FileData(), kFileBytes) == content_;
    Detach();
    _exit(same ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(session_->ClientIsThere());
  Detach();
  EXPECT_FALSE(session_->ClientIsThere());
}

TEST(Interface, NullArgumentsAreHarmlessAndErrorsArePerThread) {
  weightd_detach(nullptr);
  EXPECT_EQ(weightd_tensor_count(nullptr) + weightd_file_count(nullptr) +
                weightd_metadata_count(nullptr) + weightd_model_bytes(nullptr),
            0);
  for (const void* result : std::initializer_list<const void*>{
           weightd_tensor_at(nullptr, 0), weightd_find_tensor(nullptr, nullptr),
           weightd_find_tensor_n(nullptr, nullptr, 1), weightd_file_at(nullptr, 0),
           weightd_metadata_at(nullptr, 0), weightd_find_metadata(nullptr, nullptr),
           weightd_model_name(nullptr), weightd_model_version(nullptr),
           weightd_model_format(nullptr)}) {
    EXPECT_EQ(result, nullptr);
  }
  EXPECT_EQ(weightd_read_tensor(nullptr, 0, nullptr, 1), WEIGHTD_INVALID);
  EXPECT_EQ(weightd_attach("m", nullptr, nullptr), WEIGHTD_INVALID);
  std::jthread([] { EXPECT_STREQ(weightd_last_error(), ""); }).join();
  EXPECT_THAT(weightd_last_error(), HasSubstr("`attached` is null"));
}

}  // namespace
}  // namespace weightd::test
