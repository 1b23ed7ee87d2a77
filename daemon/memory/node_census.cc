#include "daemon/memory/node_census.h"

#include <algorithm>
#include <bit>

#include "common/os/page_nodes.h"

namespace weightd::memory {
namespace {

constexpr uint64_t kMostSamples = 32768;

// One page in each stretch. A fixed place in it would see only one node of an interleaved model.
uint64_t PickPage(Range stretch, size_t number) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t pages = DivideUp(stretch.bytes, os::PageBytes());
  return stretch.offset + ((number * kGoldenRatio >> 32) * pages >> 32) * os::PageBytes();
}

}  // namespace

Result<NodeCensus> TakeNodeCensus(const Image& image) {
  std::vector<Extent> warm;
  uint64_t warm_bytes = 0;
  for (uint32_t file = 0; file < image.files().size(); ++file) {
    for (const Range range : image.WarmRanges(file)) {
      warm.push_back({file, range});
      warm_bytes += range.bytes;
    }
  }
  NodeCensus census{.sample_bytes =
                        std::max(os::PageBytes(), std::bit_ceil(warm_bytes / kMostSamples))};

  std::vector<const std::byte*> pages;
  std::vector<Extent> samples;  // A page's offset, and the bytes that it stands for.
  for (const auto& [file, range] : warm) {
    for (uint64_t at = range.offset; at < range.end(); at += census.sample_bytes) {
      const uint64_t bytes = std::min(census.sample_bytes, range.end() - at);
      samples.push_back({file, {PickPage({at, bytes}, samples.size()), bytes}});
      pages.push_back(image.files()[file].mapping.data() + samples.back().range.offset);
    }
  }

  const std::vector<std::optional<NodeId>> nodes = TRY(os::FindPages(pages));
  const std::shared_ptr<const Placement> placement = image.placement();
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!nodes[i]) continue;
    const auto [file, sample] = samples[i];
    census.bytes[*nodes[i]] += sample.bytes;
    if (placement->NodeAt(file, sample.offset).value_or(*nodes[i]) != nodes[i]) {
      census.misplaced_bytes += sample.bytes;
    }
  }
  return census;
}

}  // namespace weightd::memory
