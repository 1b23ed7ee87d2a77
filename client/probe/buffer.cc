#include "client/probe/buffer.h"

#include <algorithm>

#include "common/base/size.h"
#include "common/os/mapping.h"

namespace weightd::probe {
namespace {

constexpr uint64_t kBytesPerQuery = 16 * kMiB;

// Calls `visit` with the pages of `bytes` that are not on `node`, some at a time.
template <typename Visit>
Status ForStrays(std::span<const std::byte> bytes, NodeId node, Visit visit) {
  const uint64_t page = os::PageBytes();
  for (uint64_t start = 0; start < bytes.size(); start += kBytesPerQuery) {
    std::vector<const std::byte*> pages;
    const uint64_t end = std::min<uint64_t>(start + kBytesPerQuery, bytes.size());
    for (uint64_t offset = start; offset < end; offset += page) pages.push_back(&bytes[offset]);
    const std::vector<std::optional<NodeId>> found = TRY(os::FindPages(pages));
    std::vector<const std::byte*> strays;
    for (size_t i = 0; i < pages.size(); ++i) {
      if (found[i] != node) strays.push_back(pages[i]);
    }
    if (!strays.empty()) TRY(visit(strays));
  }
  return {};
}

}  // namespace

Buffer::Buffer(const Target& target, os::AnonymousMemory memory, bool steered)
    : target_(target),
      memory_(std::move(memory)),
      preference_(steered ? std::make_unique<os::PreferredNode>(target.node) : nullptr) {}

Result<Buffer> Buffer::Make(const Target& target, uint64_t bytes) {
  const Host host = TRY(ReadHost());  // The plan's figures have grown old.
  TRY(RequireRoom(host, target.node, target.page_type, bytes));
  const bool steered = target.node && host.placement.ok();
  Buffer buffer(target, TRY(os::AnonymousMemory::Map(bytes, target.page_type)), steered);
  TRY(buffer.memory_.Fill());
  if (steered) {
    // A preference spills over to other nodes sooner than reclaim cache, which a move does.
    TRY(ForStrays(buffer.bytes(), *target.node,
                  [&](const auto& strays) { return os::MovePages(strays, *target.node); }));
  }
  TRY(buffer.Verify());
  return buffer;
}

Status Buffer::Verify() const {
  const uint64_t size = bytes().size();
  const uint64_t huge = TRY(memory_.HugeBytes());
  const bool wants_small = target_.page_type == os::PageType::kSmall;
  if ((wants_small ? huge : SubtractOrZero(size, huge)) > size / 100) {
    return Fail(Code::kUnsupported,
                "the kernel put {} of {} on huge pages; see /sys/kernel/mm/transparent_hugepage, "
                "or lower --range if memory is fragmented",
                FormatSize(huge), FormatSize(size));
  }
  if (!preference_) return {};
  uint64_t astray = 0;
  TRY(ForStrays(bytes(), *target_.node, [&](const auto& strays) {
    astray += strays.size() * os::PageBytes();
    return Status();
  }));
  if (astray <= size / 100) return {};
  return Fail(Code::kNoRoom, "the kernel put only {} of {} on node {}; lower --range",
              FormatSize(size - astray), FormatSize(size), *target_.node);
}

}  // namespace weightd::probe
