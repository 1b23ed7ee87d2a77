#include "daemon/catalog/prefetcher.h"

#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "daemon/memory/prefetch.h"

namespace weightd::catalog {

// Returns the pieces that may be cold.
std::vector<memory::Piece> Prefetcher::NoteUse(Version& version,
                                               std::vector<memory::Extent> extents) {
  const memory::Image& image = version.content->image();
  std::vector<memory::Piece> pieces = version.content->Cover(std::move(extents));
  sampler_.Hint(version, pieces);
  std::erase_if(pieces, [&](const memory::Piece& piece) { return image.IsLocked(piece.segment); });
  return pieces;
}

void Prefetcher::Fetch(const std::shared_ptr<Version>& version, std::vector<memory::Extent> extents,
                       std::shared_ptr<const memory::Job> job, Done<uint64_t> done) {
  std::vector<memory::Piece> pieces = NoteUse(*version, std::move(extents));
  if (pieces.empty()) return done(uint64_t{0});
  context_.scheduler.Run(
      Lane::kPrefetch,
      [content = version->content, pieces = std::move(pieces), job = std::move(job)] {
        return Prefetch(content->image(), pieces, *job);
      },
      std::move(done));
}

void Prefetcher::Hint(const std::shared_ptr<Version>& version,
                      std::vector<memory::Extent> extents) {
  const std::vector<memory::Piece> pieces = NoteUse(*version, std::move(extents));
  if (pieces.empty()) return;
  const auto [entry, idle] = backlog_.try_emplace(version);
  std::vector<memory::Extent>& backlog = entry->second;
  // A client this far ahead of the drive will have faulted its oldest wishes in by itself.
  if (backlog.size() > 8 * version->segments.size()) backlog.clear();
  for (const memory::Piece& piece : pieces) backlog.push_back(piece.extent);
  if (idle) Drain(version);
}

void Prefetcher::Drain(const std::shared_ptr<Version>& version) {
  std::vector<memory::Extent> extents = std::exchange(backlog_.at(version), {});
  if (extents.empty() || !version->content || version->unreadable_since) {
    backlog_.erase(version);
    return;
  }
  context_.scheduler.Run(
      Lane::kPrefetch,
      [content = version->content, extents = std::move(extents), job = version->job] {
        return Prefetch(content->image(), content->Cover(extents), *job);
      },
      [this, version](const Result<uint64_t>& read) {
        if (!read.ok() && read.error().code == Code::kBadFile) {
          spdlog::warn("{}: {}; ignoring its hints for a while", Quoted(version->last_name),
                       read.error().message);
          version->unreadable_since = context_.scheduler.Now();
        }
        Drain(version);
      });
}

}  // namespace weightd::catalog
