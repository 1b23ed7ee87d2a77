#include "client/probe/bandwidth.h"

#include <algorithm>
#include <latch>
#include <system_error>
#include <thread>

#include "common/base/size.h"
#include "common/os/cycle_counter.h"
#include "common/os/topology.h"

namespace weightd::probe {
namespace {

// Long enough that waking the threads does not count.
constexpr std::chrono::nanoseconds kReadTime = std::chrono::milliseconds(20);
constexpr uint64_t kLineBytes = 64;

struct Shift {
  Status pinned;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
  bool crowded = false;
};

void ReadShare(const Extents& share, uint64_t passes, Shift& shift) {
  const std::chrono::nanoseconds used_before = os::ThreadTime();
  shift.start = std::chrono::steady_clock::now();
  for (uint64_t pass = 0; pass < passes; ++pass) {
    for (const Extent extent : share) {
      // As far as the compiler knows, this uses the sum and changes the memory.
      asm volatile("" : : "r"(Checksum(extent)) : "memory");
    }
  }
  shift.end = std::chrono::steady_clock::now();
  shift.crowded = os::ThreadTime() - used_before < (shift.end - shift.start) * 3 / 4;
}

// The threads inherit the caller's memory policy, so the kernel's balancer leaves the pages alone.
Result<Timing> TimePasses(const std::vector<Extents>& shares, std::span<const uint32_t> cpus,
                          uint64_t passes) {
  std::vector<Shift> shifts(shares.size());
  std::latch ready(std::ssize(shares));
  std::vector<std::jthread> threads;
  threads.reserve(shares.size());
  try {
    for (size_t i = 0; i < shares.size(); ++i) {
      threads.emplace_back([&, i] {
        shifts[i].pinned = os::RunOnCpus(cpus.subspan(i, 1));
        ready.arrive_and_wait();
        ReadShare(shares[i], passes, shifts[i]);
      });
    }
  } catch (const std::system_error& failure) {
    ready.count_down(std::ssize(shares) - std::ssize(threads));
    return Fail(Code::kNoRoom, "cannot start {} threads: {}; narrow the CPUs with `taskset`",
                shares.size(), failure.code().message());
  }
  threads.clear();
  for (const Shift& shift : shifts) TRY(shift.pinned);
  const auto elapsed = std::ranges::max(shifts, {}, &Shift::end).end -
                       std::ranges::min(shifts, {}, &Shift::start).start;
  return Timing{.iterations = passes,
                .elapsed = std::max(elapsed, std::chrono::nanoseconds(1)),
                .crowded = std::ranges::any_of(shifts, &Shift::crowded)};
}

}  // namespace

uint64_t TotalBytes(const Extents& extents) {
  uint64_t total = 0;
  for (const Extent extent : extents) total += extent.size();
  return total;
}

std::vector<Extents> Share(const Extents& extents, size_t most) {
  const uint64_t each = RoundUp(DivideUp(TotalBytes(extents), most), kLineBytes);
  std::vector<Extents> shares;
  uint64_t room = 0;
  for (Extent rest : extents) {
    while (!rest.empty()) {
      if (room == 0) {
        shares.emplace_back();
        room = each;
      }
      const uint64_t taken = std::min<uint64_t>(room, rest.size());
      shares.back().push_back(rest.first(taken));
      rest = rest.subspan(taken);
      room -= taken;
    }
  }
  return shares;
}

// Four vector sums, in registers, keep the adds from holding up the loads.
[[gnu::no_sanitize("address", "thread", "undefined")]] uint64_t Checksum(Extent extent) {
  using Lanes [[gnu::vector_size(16), gnu::aligned(1), gnu::may_alias]] = uint64_t;
  static_assert(4 * sizeof(Lanes) == kLineBytes);
  Lanes a{};
  Lanes b{};
  Lanes c{};
  Lanes d{};
  const std::byte* at = extent.data();
  const std::byte* end = at + extent.size();
  for (size_t lines = extent.size() / kLineBytes; lines > 0; --lines, at += kLineBytes) {
    // NOLINTNEXTLINE(modernize-use-auto): auto may drop the attributes.
    const Lanes* line = reinterpret_cast<const Lanes*>(at);
    a += line[0];
    b += line[1];
    c += line[2];
    d += line[3];
  }
  a += b + c + d;
  uint64_t sum = a[0] + a[1];
  for (; at != end; ++at) sum += static_cast<uint64_t>(*at);
  return sum;
}

Status MeasureReads(const Route& route, const Extents& extents, std::span<const uint32_t> cpus,
                    uint32_t repeat, Report& report) {
  const std::vector<Extents> shares = Share(extents, cpus.size());
  // The warm-up grows until it lasts long enough, and the runs are as long as its last try.
  Timing warmup = TRY(TimePasses(shares, cpus, 1));
  while (warmup.elapsed < kReadTime / 2) {
    const uint64_t growth = std::min<uint64_t>(kReadTime / warmup.elapsed, 16);
    warmup = TRY(TimePasses(shares, cpus, warmup.iterations * growth));
  }
  warmup.warmup = true;
  BandwidthRun run{route, TotalBytes(extents), shares.size(), warmup};
  report.bandwidth.push_back(run);
  uint32_t crowded = 0;
  for (uint32_t i = 0; i < repeat; ++i) {
    run.timing = TRY(TimePasses(shares, cpus, warmup.iterations));
    report.bandwidth.push_back(run);
    crowded += run.timing.crowded ? 1 : 0;
  }
  if (2 * crowded >= repeat) {
    report.AddNote({"busy", "the probe had to wait for its CPUs, so bandwidth reads low",
                    "run it on an idle host, without a CPU quota"});
  }
  return {};
}

}  // namespace weightd::probe
