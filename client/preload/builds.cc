#include "client/preload/builds.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "client/src/digest.h"
#include "common/base/text.h"
#include "common/os/linux/posix.h"

namespace weightd::preload {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kLeastPatience = 60s;
constexpr auto kPatiencePerGiB = 20s;

// A load asks several times, and should wait for a daemon that hangs only once.
std::atomic<Clock::time_point> next_try;

template <typename Ask>
auto UnlessStuck(Ask ask) -> decltype(ask()) {
  if (Clock::now() < next_try.load()) return Fail(Code::kTimeout, "the daemon does not answer");
  auto answer = ask();
  if (answer.ok() || answer.error().code != Code::kTimeout) return answer;
  next_try = Clock::now() + kLeastPatience;
  ExplainPrivateWeights(answer.error());
  return answer;
}

std::optional<std::pair<dev_t, ino_t>> FileOf(int descriptor) noexcept {
  struct stat about{};
  if (fstat(descriptor, &about) != 0) return std::nullopt;
  return std::pair(about.st_dev, about.st_ino);
}

const auto kFirstStandardError = FileOf(STDERR_FILENO);

// Engines point descriptor 2 at /dev/null while they load, and keep a duplicate to restore it from.
// One of our own would hold a pipe open after the engine had let go of it.
int FindFirstStandardError() {
  constexpr int kMostSearched = 4096;
  for (int each = STDERR_FILENO; kFirstStandardError && each < kMostSearched; ++each) {
    if (FileOf(each) == kFirstStandardError && (fcntl(each, F_GETFL) & O_ACCMODE) != O_RDONLY)
      return each;
  }
  return STDERR_FILENO;
}

}  // namespace

Result<Build> Build::Get(std::string_view label, std::string_view key, uint64_t bytes) {
  const std::chrono::milliseconds patience = kLeastPatience + kPatiencePerGiB * (bytes / kGiB);
  weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
  options.flags = WEIGHTD_ATTACH_OWN | WEIGHTD_ATTACH_LAZY | WEIGHTD_ATTACH_COPY_ON_WRITE;
  options.timeout_ms = static_cast<uint32_t>(patience.count());
  const std::string word = client::DigestOf(std::as_bytes(std::span(key)));
  client::Request request = TRY(client::MakeRequest(label, &options, word));
  request.keeps_files = true;

  Build build;
  build.turn_ = std::make_unique<client::Conversation>(std::move(request));
  const client::DaemonFrame answer = TRY(UnlessStuck([&]() -> Result<client::DaemonFrame> {
    TRY(build.turn_->Begin());
    return build.turn_->Await(client::DaemonFrame::Kind::kBuild);
  }));
  if (answer.kind == client::DaemonFrame::Kind::kAttached) build.TakeModel();
  return build;
}

Status Build::Publish(std::span<const std::byte> bytes, std::string_view note,
                      const client::Pace& pace) {
  client::Draft draft;
  TRY(draft.AddFile("weights", bytes));
  TRY(draft.AddFile("note", std::as_bytes(std::span(note))));
  TRY(UnlessStuck([&] { return client::Publish(draft, *turn_, pace); }));
  TakeModel();
  return {};
}

void Build::TakeModel() {
  std::vector<os::File> files = turn_->TakeFiles();
  if (files.size() == 2) file_ = std::move(files.front());
  model_ = turn_->TakeModel();
  turn_.reset();
}

std::string_view Build::note() const {
  if (model_->files().empty()) return "";
  const weightd_file& note = model_->files().back();
  return {static_cast<const char*>(note.data), note.bytes};
}

bool Build::Holds(std::span<const std::byte> bytes) const {
  if (!file_.handle().valid() || model_->files().front().bytes != bytes.size()) return false;
  const os::Mapping& shared = model_->mapping(0);
  const bool is_equal = std::memcmp(shared.data(), bytes.data(), bytes.size()) == 0;
  shared.Forget({0, shared.size()});
  return is_equal;
}

Status Build::MapOver(std::span<std::byte> memory) {
  if (!file_.handle().valid() || model_->files().front().bytes != memory.size())
    return Fail(Code::kConflict, "{} is of another size; unload it", Quoted(model_->name()));
  const os::File file = std::move(file_);
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  // A fixed mapping that fails may leave a hole, so all that can fail happens elsewhere.
  void* ready = mmap(nullptr, memory.size(), kAccess, MAP_PRIVATE, file.handle().get(), 0);
  if (ready == MAP_FAILED) return os::SystemError("map the shared copy");
  madvise(ready, memory.size(), MADV_HUGEPAGE);
  constexpr int kMove = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (mremap(ready, memory.size(), memory.size(), kMove, memory.data()) != MAP_FAILED) return {};
  const Error failure = os::SystemError("map the shared copy");
  munmap(ready, memory.size());
  return failure;
}

void ExplainPrivateWeights(const Error& why) {
  static std::atomic_flag was_said;
  if (was_said.test_and_set()) return;
  const std::string line =
      fmt::format("weightd: the weights stay private: {}\n", Printable(why.message));
  [[maybe_unused]] const ssize_t written =
      write(FindFirstStandardError(), line.data(), line.size());
}

}  // namespace weightd::preload
