#include "daemon/residency/prefetcher.h"

#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "daemon/memory/prefetch.h"

namespace weightd::core {

// Returns the pieces that may be cold.
std::vector<memory::Piece> Prefetcher::NoteUse(const VersionPtr& version,
                                               std::vector<memory::Extent> extents) {
  const memory::Image& image = version->content->image();
  std::vector<memory::Piece> pieces = version->content->Cover(std::move(extents));
  inventory_.NoteHint(version, pieces);
  std::erase_if(pieces, [&](const memory::Piece& piece) { return image.IsLocked(piece.segment); });
  return pieces;
}

Async<uint64_t> Prefetcher::Fetch(Task& task, VersionPtr version,
                                  std::vector<memory::Extent> extents) {
  const std::vector<memory::Piece> pieces = NoteUse(version, std::move(extents));
  if (pieces.empty()) co_return uint64_t{0};
  const Hold kept = inventory_.Keep(version);
  const auto job = std::make_shared<memory::Job>();
  auto read = [content = version->content, pieces, job] {
    return Prefetch(content->image(), pieces, *job);
  };
  AWAIT_LET(const uint64_t cold,
            Run(task, version->LaneFor(Lane::kPrefetch), std::move(read), job));
  co_return cold;
}

void Prefetcher::Hint(const VersionPtr& version, std::vector<memory::Extent> extents) {
  Queue(version, NoteUse(version, std::move(extents)));
}

void Prefetcher::Queue(const VersionPtr& version, std::span<const memory::Piece> pieces) {
  if (pieces.empty() || version->setback == Version::Setback::kUnreadable) return;
  const auto [entry, idle] = backlog_.try_emplace(version);
  std::vector<memory::Extent>& backlog = entry->second;
  // A client this far ahead of the drive will have faulted its oldest wishes in by itself.
  if (backlog.size() > 8 * version->segments.size()) backlog.clear();
  for (const memory::Piece& piece : pieces) backlog.push_back(piece.extent);
  if (idle) Spawn(inventory_.scheduler(), this, &Prefetcher::Drain, version);
}

Async<> Prefetcher::Drain(Task& task, VersionPtr version) {
  Hold reading([this, version] { backlog_.erase(version); });
  while (!backlog_.at(version).empty() && version->is_serving()) {
    auto read = [content = version->content, job = version->job,
                 extents = std::exchange(backlog_.at(version), {})] {
      return Prefetch(content->image(), content->Cover(extents), *job);
    };
    AWAIT_RESULT(const Result<uint64_t> cold,
                 Run(task, version->LaneFor(Lane::kPrefetch), std::move(read)));
    if (cold.ok() || cold.error().code != Code::kBadFile) continue;
    spdlog::warn("{}: {}; ignoring its hints for a while", Quoted(version->last_name),
                 cold.error().message);
    reading = {};
    const Hold paused = inventory_.SetBack(version, Version::Setback::kUnreadable);
    co_return co_await Sleep(task, Version::kSetbackLasts);
  }
  co_return Status();
}

}  // namespace weightd::core
