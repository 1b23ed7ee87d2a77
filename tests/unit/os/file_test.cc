#include "common/os/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/os/folder.h"
#include "common/os/mapping.h"
#include "tests/unit/support/files.h"
#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

namespace fs = std::filesystem;
using os::ClaimedFolder;
using os::File;

std::string Read(const File& file, uint64_t offset, size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(Must(file.ReadAt(offset, std::as_writable_bytes(std::span(bytes)))));
  return bytes;
}

class FileTest : public testing::Test {
 protected:
  TempFolder folder_;
  fs::path path_ = folder_.Write("file", "0123456789");
};

TEST_F(FileTest, AHandleClosesWhatItReplacesAndWhatItHolds) {
  const int first = open(path_.c_str(), O_RDONLY);
  const int second = dup(first);
  {
    os::Handle handle(first);
    handle = os::Handle(second);
    EXPECT_EQ(fcntl(first, F_GETFD), -1);
    EXPECT_NE(fcntl(second, F_GETFD), -1);
  }
  EXPECT_EQ(fcntl(second, F_GETFD), -1);
}

TEST_F(FileTest, ReadsStopAtTheEnd) {
  const File file = Must(File::Open(path_));
  EXPECT_EQ(Read(file, 2, 3), "234");
  EXPECT_EQ(Read(file, 8, 5), "89");
  EXPECT_EQ(Read(file, 20, 5), "");
}

TEST_F(FileTest, ADirectReadStopsAtAnUnalignedEnd) {
  const Result<File> direct = Must(File::Open(path_)).ReopenDirect();
  if (!direct.ok()) GTEST_SKIP() << direct.error().message;
  alignas(os::kDirectAlignment) std::array<std::byte, 2 * os::kDirectAlignment> buffer{};
  EXPECT_EQ(Must(direct->ReadAt(0, buffer)), 10U);
  EXPECT_EQ(buffer[9], std::byte{'9'});
}

TEST_F(FileTest, OpenSaysWhatStandsInAFilesPlace) {
  ASSERT_EQ(mkfifo((folder_ / "fifo").c_str(), 0600), 0);
  fs::create_symlink("gone", folder_ / "link");
  EXPECT_THAT(File::Open(folder_ / "fifo"), FailsWith(Code::kBadFile, "a FIFO"));
  EXPECT_THAT(File::Open(folder_.path()), FailsWith(Code::kBadFile, "a folder"));
  EXPECT_THAT(File::Open(folder_ / "link"), FailsWith(Code::kNotFound, "its target 'gone'"));
  EXPECT_THAT(File::Open(folder_ / "gone"), FailsWith(Code::kNotFound, "no such file"));
}

TEST_F(FileTest, CreateNeverOverwrites) {
  EXPECT_THAT(File::Create(path_), FailsWith(Code::kSystem, "exists"));
  EXPECT_EQ(ReadFile(path_), "0123456789");
}

TEST_F(FileTest, ReopenIsReadOnlyAndSurvivesRemoval) {
  const auto bytes = std::as_bytes(std::span(std::string_view("ab")));
  const File created = Must(File::Create(folder_ / "new"));
  Must(created.Resize(4));
  Must(created.WriteAt(1, bytes));
  fs::remove(folder_ / "new");
  const File again = Must(created.Reopen());
  EXPECT_EQ(Read(again, 0, 9), std::string("\0ab\0", 4));
  EXPECT_FALSE(again.WriteAt(0, bytes).ok());
  EXPECT_EQ(fcntl(again.handle().get(), F_GETFD), FD_CLOEXEC);
}

TEST_F(FileTest, IdentityFollowsLinksAndNoticesChange) {
  const File file = Must(File::Open(path_));
  const os::FileIdentity before = Must(file.Identity());
  fs::create_symlink(path_, folder_ / "link");
  EXPECT_EQ(Must(os::IdentityAt(folder_ / "link")), before);

  WriteFile(path_, "rewritten");
  EXPECT_NE(Must(os::IdentityAt(path_)), before);
  EXPECT_TRUE(Must(os::IdentityAt(path_)).SameFile(before));

  fs::rename(folder_.Write("other", "0123456789"), path_);
  EXPECT_FALSE(Must(os::IdentityAt(path_)).SameFile(before));
}

TEST_F(FileTest, AMappingAloneKeepsAFileOpenElsewhere) {
  const File file = Must(File::Open(path_));
  EXPECT_FALSE(Must(file.IsOpenElsewhere()));
  File other = Must(file.Reopen());
  EXPECT_TRUE(Must(file.IsOpenElsewhere()));
  os::Mapping mapping = Must(os::Mapping::Map(other, 10, os::Access::kRead));
  other = {};
  EXPECT_TRUE(Must(file.IsOpenElsewhere()));
  mapping = {};
  EXPECT_FALSE(Must(file.IsOpenElsewhere()));
}

TEST_F(FileTest, ASmallFileHasALimit) {
  EXPECT_EQ(Must(os::ReadSmallFile(path_, 10)), "0123456789");
  EXPECT_THAT(os::ReadSmallFile(path_, 9), FailsWith(Code::kBadFile, "limit of 9 B"));
}

class FolderTest : public testing::Test {
 protected:
  ~FolderTest() override { umask(umask_); }

  mode_t umask_ = umask(077);  // As PrepareToServe leaves it.
  TempFolder folder_;
};

TEST_F(FolderTest, AClaimExcludesOthersUntilItEnds) {
  {
    const ClaimedFolder claim = Must(ClaimedFolder::Claim(folder_ / "a/b"));
    EXPECT_GT(Must(claim.FreeBytes()), 0U);
    EXPECT_THAT(ClaimedFolder::Claim(claim.path()), FailsWith(Code::kConflict, "already running"));
  }
  EXPECT_THAT(ClaimedFolder::Claim(folder_ / "a/b"), IsOk());
}

TEST_F(FolderTest, AClaimRefusesALinkHoweverItIsSpelled) {
  fs::create_directory_symlink(folder_.path(), folder_ / "link");
  for (const char* name : {"link", "link/", "link/."}) {
    EXPECT_THAT(ClaimedFolder::Claim(folder_ / name), FailsWith(Code::kDenied, "a link")) << name;
  }
}

TEST_F(FolderTest, AClaimRefusesAFolderThatOthersCanWriteTo) {
  fs::permissions(folder_.path(), fs::perms::group_write, fs::perm_options::add);
  EXPECT_THAT(ClaimedFolder::Claim(folder_.path()), FailsWith(Code::kDenied, "chmod go-w"));
}

TEST_F(FolderTest, AClaimRefusesAnotherUsersFolder) {
  if (chown(folder_.path().c_str(), getuid() + 1, getgid()) != 0) {
    GTEST_SKIP() << "only root can give a folder away";
  }
  EXPECT_THAT(ClaimedFolder::Claim(folder_.path()), FailsWith(Code::kDenied, "belongs to user"));
}

TEST_F(FolderTest, ALinkIsReplacedWithNothingLeftOver) {
  folder_.Write("a", "");
  Must(os::ReplaceLink(folder_ / "link", "first"));
  Must(os::ReplaceLink(folder_ / "link", "second"));
  EXPECT_EQ(fs::read_symlink(folder_ / "link"), "second");
  EXPECT_THAT(Must(os::ListFolder(folder_.path())), testing::ElementsAre("a", "link"));
  EXPECT_THAT(os::ListFolder(folder_ / "gone"), FailsWith(Code::kNotFound, "list the folder"));
}

}  // namespace
}  // namespace weightd::test
