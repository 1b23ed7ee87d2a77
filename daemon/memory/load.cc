#include "daemon/memory/load.h"

#include <mutex>
#include <numeric>
#include <optional>

#include "common/base/text.h"
#include "common/os/page_nodes.h"
#include "common/os/process.h"
#include "daemon/memory/copier.h"
#include "daemon/memory/huge_warmer.h"
#include "daemon/memory/migration.h"
#include "daemon/memory/node_room.h"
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

// Writes sets of files into a store entry, and remembers the fallbacks that it took.
class Filler {
 public:
  explicit Filler(const LoadOrder& order) : order_(order) {}

  // Copies `files`, which hold the bytes of `sources`, into `folder`. Weights give the number that
  // their first file has in the image; side files give nothing, and are neither placed nor counted.
  Result<std::vector<os::File>> Fill(std::span<const SourceFile> sources,
                                     std::span<const os::File> files,
                                     const std::filesystem::path& folder,
                                     std::optional<uint32_t> first_file);

  std::optional<std::string> buffered_because;
  std::optional<Error> small_pages_because;

 private:
  const LoadOrder& order_;
};

Status CopyPlaced(Copier& copier, Extent extent, const Placement& placement) {
  TRY(RequireRoomOnNodes(placement.Shares({&extent, 1})));
  for (const auto& [range, node] : placement.Runs(extent)) {
    const os::PreferredNode steered(node);
    TRY(copier.Copy(range));
  }
  return {};
}

Result<std::vector<os::File>> Filler::Fill(std::span<const SourceFile> sources,
                                           std::span<const os::File> files,
                                           const std::filesystem::path& folder,
                                           std::optional<uint32_t> first_file) {
  std::vector<std::unique_ptr<Copier>> copiers;
  copiers.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    const SourceFile& source = sources[i];
    copiers.push_back(TRY(Copier::Begin(files[i], source.identity.bytes, folder / source.part.name)
                              .About(PathOf(source))));
  }
  const Layout layout = LayoutOf(sources);
  RoomGate gate(order_.floor_bytes);
  TRY(ForEachInParallel(
      layout.segments().size(), CopyingThreads(), order_.job, [&](size_t i) -> Status {
        const Extent extent = layout.segments()[i];
        Copier& copier = *copiers[extent.file];
        const auto copy = [&] {
          if (!first_file) return copier.Copy(extent.range);
          return CopyPlaced(copier, {*first_file + extent.file, extent.range}, *order_.placement);
        };
        TRY(gate.Pass(extent.range.bytes, copy).About(PathOf(sources[extent.file])));
        if (first_file) order_.job.done_bytes += extent.range.bytes;
        return {};
      }));

  std::vector<os::File> copies;
  for (size_t i = 0; i < sources.size(); ++i) {
    const std::unique_ptr<Copier> copier = std::move(copiers[i]);
    copies.push_back(TRY(copier->Finish().About(PathOf(sources[i]))));
    if (!first_file) continue;
    if (!buffered_because) buffered_because = copier->buffered_because();
    if (!small_pages_because) small_pages_because = copier->small_pages_because();
  }
  return copies;
}

// The files of each replica in turn. Only the first is read from the source.
Result<std::vector<os::File>> FillReplicas(const LoadOrder& order,
                                           const std::filesystem::path& entry, Filler& filler) {
  const formats::Checkpoint& checkpoint = order.source.checkpoint;
  const size_t count = checkpoint.files.size();
  std::vector<os::File> all;
  for (size_t copy = 0; copy < order.placement->copy_count(); ++copy) {
    const auto first_file = static_cast<uint32_t>(all.size());
    const std::filesystem::path folder =
        order.placement->copy_count() == 1
            ? entry
            : entry / ReplicaFolder(*order.placement->NodeAt(first_file, 0));
    const std::span<const os::File> from = copy == 0 ? order.source.files : all;
    TRY(filler.Fill(checkpoint.side_files, order.source.side_files, folder, std::nullopt));
    std::vector<os::File> files =
        TRY(filler.Fill(checkpoint.files, from.first(count), folder, first_file));
    std::ranges::move(files, std::back_inserter(all));
  }
  TRY(RequireUnchanged(checkpoint.side_files, order.source.side_files));
  TRY(RequireUnchanged(checkpoint.files, order.source.files));
  return all;
}

// What a tmpfs holds is in memory already, and only changes places.
Status RequireRoomToWarm(const Image& image, std::span<const size_t> segments) {
  std::vector<Extent> extents;
  for (const size_t segment : segments) {
    const Extent extent = image.segments()[segment];
    if (image.files()[extent.file].medium != os::Medium::kMemory) extents.push_back(extent);
  }
  return RequireRoomOnNodes(image.placement()->Shares(extents));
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

Layout LayoutOf(std::span<const SourceFile> files, size_t copy_count) {
  std::vector<uint64_t> sizes;
  for (size_t copy = 0; copy < copy_count; ++copy) {
    for (const SourceFile& file : files) sizes.push_back(file.identity.bytes);
  }
  return Layout(std::move(sizes));
}

std::string ReplicaFolder(NodeId node) { return fmt::format("node{}", node); }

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
  image.set_placement(order.placement);
  TRY(RequireRoomToWarm(image, segments).About(PathOf(sources.front())));
  HugeWarmer warmer(image);
  RoomGate gate(order.floor_bytes);
  std::mutex mutex;
  TRY(ForEachInParallel(segments.size(), kFaultingThreads, order.job, [&](size_t i) -> Status {
    const size_t segment = segments[i];
    const Extent extent = image.segments()[segment];
    Status warmed = gate.Pass(extent.range.bytes, [&]() -> Status {
      TRY(warmer.Warm(segment));
      SettleSegment(image, segment);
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
  Layout layout = LayoutOf(checkpoint.files, order.placement->copy_count());
  TRY(RequireRoomOnNodes(order.placement->Shares(layout.segments()))
          .About(PathOf(checkpoint.files.front())));
  Resident resident{.entry = TRY(store.Stage(order.version))};
  Filler filler(order);
  resident.image =
      TRY(Image::Map(TRY(FillReplicas(order, resident.entry->path(), filler)), std::move(layout)));
  Image& image = *resident.image;
  image.set_placement(order.placement);
  resident.kept.resize(image.segments().size());
  std::iota(resident.kept.begin(), resident.kept.end(), 0);
  TRY(ForEachInParallel(resident.kept.size(), CopyingThreads(), order.job,
                        [&](size_t segment) -> Status {
                          if (!image.Lock(segment).ok()) TRY(image.Populate(segment));
                          SettleSegment(image, segment);
                          return {};
                        }));
  TRY(resident.entry->Commit());

  if (const std::optional<uint64_t> small = MeasureHugePages(resident)) {
    resident.notes.push_back(ExplainSmallCopy(*small, filler.small_pages_because, store));
  }
  if (filler.buffered_because) {
    resident.notes.push_back(
        {"direct-io",
         "it was read through the page cache, which is slower: " + *filler.buffered_because,
         "keep the source on a file system that supports O_DIRECT"});
  }
  return resident;
}

}  // namespace weightd::memory
