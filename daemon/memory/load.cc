#include "daemon/memory/load.h"

#include <mutex>
#include <numeric>
#include <optional>

#include "common/base/text.h"
#include "common/os/process.h"
#include "daemon/memory/copier.h"
#include "daemon/memory/huge_warmer.h"
#include "daemon/memory/room_gate.h"

namespace weightd::memory {
namespace {

using formats::SourceFile;

std::string PathOf(const SourceFile& file) { return Printable(file.part.path.string()); }

Status RequireUnchanged(std::span<const SourceFile> sources, std::span<const os::File> files) {
  for (size_t i = 0; i < files.size(); ++i) {
    const os::FileIdentity now = TRY(files[i].Identity().About(PathOf(sources[i])));
    if (now == sources[i].identity) continue;
    return Fail(Code::kBadFile, "{}: it was {} while being loaded; try again once it is complete",
                PathOf(sources[i]),
                now.bytes < sources[i].identity.bytes ? "truncated" : "modified");
  }
  return {};
}

// Returns how much could have been on huge pages and is not, if that is enough to matter.
std::optional<uint64_t> MeasureHugePages(Resident& resident) {
  const Result<uint64_t> huge = resident.image->HugeBytes();
  resident.huge_bytes = huge.ok() ? *huge : 0;
  const uint64_t capacity = resident.image->HugeCapacity();
  resident.gets_huge_pages = resident.huge_bytes > 0 || capacity == 0;
  const uint64_t small = SubtractOrZero(capacity, resident.huge_bytes);
  return small > capacity / 20 ? std::optional(small) : std::nullopt;
}

struct Copies {
  std::vector<os::File> files;
  std::optional<std::string> buffered_because;
  std::optional<Error> small_pages_because;
};

Result<Copies> CopyFiles(const LoadOrder& order, std::span<const SourceFile> sources,
                         std::span<const os::File> files, const std::filesystem::path& folder,
                         std::atomic<uint64_t>& done_bytes) {
  std::vector<std::unique_ptr<Copier>> copiers;
  copiers.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    const SourceFile& source = sources[i];
    copiers.push_back(TRY(Copier::Begin(files[i], source.identity.bytes, folder / source.part.name)
                              .About(PathOf(source))));
  }
  const Layout layout = LayoutOf(sources);
  RoomGate gate(order.floor_bytes);
  TRY(ForEachInParallel(layout.segments().size(), CopyingThreads(), order.job,
                        [&](size_t i) -> Status {
                          const uint32_t file = layout.segments()[i].file;
                          const Range range = layout.segments()[i].range;
                          TRY(gate.Pass(range.bytes, [&] { return copiers[file]->Copy(range); })
                                  .About(PathOf(sources[file])));
                          done_bytes += range.bytes;
                          return {};
                        }));
  TRY(RequireUnchanged(sources, files));

  Copies copies;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Copier& copier = *copiers[i];
    copies.files.push_back(TRY(copier.Finish().About(PathOf(sources[i]))));
    if (!copies.buffered_because) copies.buffered_because = copier.buffered_because();
    if (!copies.small_pages_because) copies.small_pages_because = copier.small_pages_because();
    copiers[i].reset();
  }
  return copies;
}

Note ExplainSmallCopy(uint64_t small_bytes, const std::optional<Error>& cause, const Store& store) {
  std::string why = cause ? cause->message : "the kernel would not map them";
  std::string remedy = "load models early, before memory is fragmented";
  if (store.folder().medium() != os::Medium::kMemory) {
    why = "the store is not on a tmpfs";
    remedy = "point --store-dir at a tmpfs, such as a folder in /dev/shm";
  } else if (!cause || cause->code == Code::kUnsupported) {
    remedy = "put the store on a tmpfs mounted with huge=always, and do not set shmem_enabled=deny";
  }
  return {
      "huge-pages",
      fmt::format("{} is on small pages, which slows attaching: {}", FormatSize(small_bytes), why),
      std::move(remedy)};
}

}  // namespace

Layout LayoutOf(std::span<const SourceFile> files) {
  std::vector<uint64_t> sizes;
  for (const SourceFile& file : files) sizes.push_back(file.identity.bytes);
  return Layout(std::move(sizes));
}

Note ExplainUnlocked(uint64_t bytes) {
  const std::optional<uint64_t> limit = os::LockLimit();
  return {"locking",
          fmt::format("{} is not locked, so the kernel may evict it until the next sweep: {}",
                      FormatSize(bytes),
                      limit ? "the lock limit (RLIMIT_MEMLOCK) is " + FormatSize(*limit)
                            : "the kernel refused"),
          "start weightd with `ulimit -l unlimited`, LimitMEMLOCK=infinity or CAP_IPC_LOCK"};
}

Result<Resident> LoadMapped(const LoadOrder& order, std::span<const size_t> segments) {
  const std::span<const SourceFile> sources = order.source.checkpoint.files;
  std::vector<os::File> files;
  for (size_t i = 0; i < sources.size(); ++i) {
    files.push_back(TRY(order.source.files[i].Reopen().About(PathOf(sources[i]))));
  }
  Resident resident{
      .image = TRY(Image::Map(std::move(files), LayoutOf(sources)).About(PathOf(sources.front())))};
  Image& image = *resident.image;
  HugeWarmer warmer(image);
  RoomGate gate(order.floor_bytes);
  std::mutex mutex;
  TRY(ForEachInParallel(segments.size(), kFaultingThreads, order.job, [&](size_t i) -> Status {
    const size_t segment = segments[i];
    const Extent extent = image.segments()[segment];
    Status warmed = gate.Pass(extent.range.bytes, [&]() -> Status {
      TRY(warmer.Warm(segment));
      (void)image.Lock(segment);  // Status shows a refusal, and the sweep makes up for it.
      const std::scoped_lock lock(mutex);
      resident.kept.push_back(segment);
      return {};
    });
    order.job.done_bytes += extent.range.bytes;
    const bool left_for_later = !warmed.ok() && warmed.error().code == Code::kNoRoom;
    return left_for_later ? Status() : std::move(warmed).About(PathOf(sources[extent.file]));
  }));
  TRY(RequireUnchanged(sources, order.source.files));
  if (const std::optional<uint64_t> small = MeasureHugePages(resident)) {
    resident.notes.push_back(warmer.ExplainSmallPages(*small));
  }
  return resident;
}

Result<Resident> LoadCopy(const LoadOrder& order, Store& store) {
  const formats::Checkpoint& checkpoint = order.source.checkpoint;
  Resident resident{.entry = TRY(store.Stage(order.version))};
  const std::filesystem::path& folder = resident.entry->path();
  std::atomic<uint64_t> uncounted = 0;
  TRY(CopyFiles(order, checkpoint.side_files, order.source.side_files, folder, uncounted));
  Copies copies =
      TRY(CopyFiles(order, checkpoint.files, order.source.files, folder, order.job.done_bytes));

  resident.image = TRY(Image::Map(std::move(copies.files), LayoutOf(checkpoint.files)));
  resident.kept.resize(resident.image->segments().size());
  std::iota(resident.kept.begin(), resident.kept.end(), 0);
  TRY(ForEachInParallel(resident.kept.size(), CopyingThreads(), order.job, [&](size_t segment) {
    return resident.image->Lock(segment).ok() ? Status() : resident.image->Populate(segment);
  }));
  TRY(resident.entry->Commit());

  if (const std::optional<uint64_t> small = MeasureHugePages(resident)) {
    resident.notes.push_back(ExplainSmallCopy(*small, copies.small_pages_because, store));
  }
  if (copies.buffered_because) {
    resident.notes.push_back(
        {"direct-io",
         "it was read through the page cache, which is slower: " + *copies.buffered_because,
         "keep the source on a file system that supports O_DIRECT"});
  }
  return resident;
}

}  // namespace weightd::memory
