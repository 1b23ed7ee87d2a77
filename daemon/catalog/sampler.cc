#include "daemon/catalog/sampler.h"

#include <algorithm>

#include "daemon/memory/prefetch.h"
#include "daemon/memory/working_set.h"

namespace weightd::catalog {
namespace {

using namespace std::chrono_literals;

struct Pace {
  Clock::duration period;
  size_t probes;
};
constexpr Pace kQuiet{500ms, 64};
constexpr Pace kLively{100ms, 2048};
constexpr auto kStayLively = 5s;

// A round of the sweep reads one segment in again, and marks a few more as recently used.
constexpr size_t kSweepTouches = 4;

// While hints flow they tell of every use, and the faults that they cause would count twice.
constexpr auto kHintsLast = 10s;

bool IsHinted(const Version& version, Clock::time_point now) {
  return version.last_hinted && now - *version.last_hinted < kHintsLast;
}

struct Look {
  std::shared_ptr<const Content> content;
  size_t segment;
  bool touch;  // If it is warm.
};

std::vector<float> SampleAndTouch(std::span<const Look> looks) {
  std::vector<float> shares;
  for (const Look& look : looks) {
    memory::Image& image = look.content->image();
    const bool warm = shares.emplace_back(SampleSegment(image, look.segment)) == 1;
    if (warm && look.touch) image.Hold(look.segment);
  }
  return shares;
}

}  // namespace

Sampler::Sampler(Context& context, Keeper& keeper)
    : context_(context), keeper_(keeper), last_round_(context.scheduler.Now()) {
  context_.scheduler.PostAfter(kQuiet.period, [this] { Round(); });
}

void Sampler::Hint(Version& version, std::span<const memory::Piece> pieces) {
  for (const auto& [segment, extent] : pieces) {
    version.segments[segment].heat.Use(static_cast<float>(extent.range.bytes) /
                                       static_cast<float>(version.BytesOf(segment)));
  }
  version.last_used = context_.scheduler.Now();
  version.last_hinted = version.last_used;
  used_ = true;
}

void Sampler::Round() {
  const Pace pace = context_.scheduler.Now() < lively_until_ ? kLively : kQuiet;
  std::vector<Probe> probes = NextProbes(pace.probes);
  const auto finish = [this, pace] {
    const Clock::time_point now = context_.scheduler.Now();
    const std::chrono::duration<float> elapsed = now - std::exchange(last_round_, now);
    if (std::exchange(used_, false)) {
      Age(elapsed.count());
      keeper_.Reconsider();
    }
    context_.scheduler.PostAfter(pace.period, [this] { Round(); });
  };
  if (probes.empty()) return finish();

  std::vector<Look> looks;
  looks.reserve(probes.size());
  for (const auto& [version, segment] : probes) {
    const bool swept = version->segments[segment].kept && !keeper_.under_pressure();
    const bool its_turn = (looks.size() + swept_) % probes.size() < kSweepTouches;
    looks.push_back({version->content, segment, swept && its_turn});
  }
  // Only once all have been probed, or the two cycles could keep step and miss some for ever.
  if (next_ == 0) swept_ += kSweepTouches;
  context_.scheduler.Run(
      Lane::kUpkeep, [looks = std::move(looks)] { return SampleAndTouch(looks); },
      [this, probes = std::move(probes), finish](const std::vector<float>& shares) {
        Learn(probes, shares);
        finish();
      });
}

// The next unlocked segments in turn.
std::vector<Sampler::Probe> Sampler::NextProbes(size_t most) {
  std::vector<Probe> probes;
  size_t position = 0;
  const size_t first = std::exchange(next_, 0);
  for (const auto& version : context_.inventory.versions) {
    if (!version->content || version->overwritten_file) continue;
    const size_t count = version->segments.size();
    for (size_t i = SubtractOrZero(first, position); i < count; ++i) {
      if (version->content->image().IsLocked(i)) continue;
      if (probes.size() == most) {
        next_ = position + i;
        return probes;
      }
      probes.push_back({version, i});
    }
    position += count;
  }
  return probes;
}

void Sampler::Learn(std::span<const Probe> probes, std::span<const float> shares) {
  const Clock::time_point now = context_.scheduler.Now();
  for (size_t i = 0; i < probes.size(); ++i) {
    Version& version = *probes[i].version;
    if (!version.content) continue;
    SegmentState& state = version.segments[probes[i].segment];
    const float before = std::exchange(state.resident_share, shares[i]).value_or(shares[i]);
    if (shares[i] != before) lively_until_ = now + kStayLively;
    if (shares[i] < 1 && state.kept) ReadAgain(version, probes[i].segment);

    const memory::Image& image = version.content->image();
    const bool visible = image.files()[image.segments()[probes[i].segment].file].residency_visible;
    const bool same_occasion = state.filling;
    if (shares[i] != before) state.filling = shares[i] > before;
    if (shares[i] <= before || state.kept || !visible || IsHinted(version, now)) continue;
    same_occasion ? state.heat.UseMore(shares[i] - before) : state.heat.Use(shares[i] - before);
    version.last_used = now;
    used_ = true;
  }
}

void Sampler::ReadAgain(const Version& version, size_t segment) {
  if (version.unreadable_since || keeper_.under_pressure() || std::exchange(reading_, true)) return;
  context_.scheduler.Run(
      Lane::kPrefetch,
      [content = version.content, job = version.job, segment] {
        const memory::Piece whole{segment, content->image().segments()[segment]};
        return Prefetch(content->image(), {&whole, 1}, *job);
      },
      [this](const Result<uint64_t>&) { reading_ = false; });
}

void Sampler::Age(float seconds) {
  const float fading = Heat::Fading(seconds);
  for (const auto& version : context_.inventory.versions) {
    const bool hinted = IsHinted(*version, context_.scheduler.Now());
    for (SegmentState& state : version->segments) {
      state.heat.Age(fading, hinted || !state.kept ? seconds : 0);
    }
  }
}

}  // namespace weightd::catalog
