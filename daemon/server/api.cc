#include "daemon/server/api.h"

#include <condition_variable>
#include <mutex>

#include "common/base/text.h"
#include "common/wire/descriptors.h"
#include "daemon/memory/working_set.h"

namespace weightd::server {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kDefaultPageSize = 1000;
constexpr uint32_t kMostSegments = 16384;
constexpr size_t kPageBytes = kMiB;
constexpr size_t kMaxQueuedEvents = 65536;
constexpr auto kStreamPeriod = 50ms;
constexpr auto kCancellationPeriod = 250ms;

std::string PageToken(std::string_view version, size_t position) {
  return fmt::format("{}:{}", version, position);
}

Result<size_t> PositionOf(std::string_view token, std::string_view version) {
  if (token.empty()) return size_t{0};
  const size_t colon = token.find(':');
  const std::optional<uint64_t> position = ParseNumber(token.substr(colon + 1));
  if (colon == std::string_view::npos || !position) {
    return Fail(Code::kInvalid, "{} is not a page token; pass on the one from the last page",
                Quoted(token));
  }
  if (token.substr(0, colon) != version) {
    return Fail(Code::kConflict, "the model was replaced since the last page; list it again");
  }
  return size_t{*position};
}

// For tensors and segments alike. Nothing of an evicted model is resident.
template <typename Items, typename Page>
void AddResidency(const catalog::Snapshot& snapshot, Items& items, Page& page) {
  std::vector<memory::Extent> extents;
  for (auto& item : items) {
    item.set_resident_bytes(0);
    extents.push_back({item.file(), {item.offset(), item.bytes()}});
  }
  if (!snapshot.content) return;
  const memory::WorkingSet set = QueryWorkingSet(snapshot.content->image(), extents);
  for (int i = 0; i < items.size(); ++i) items[i].set_resident_bytes(set.resident_bytes[i]);
  page.set_resident_estimated(set.estimated);
}

// Carries events from the loop, which must never wait, to a watcher, which may be slow.
class EventQueue {
 public:
  void Push(const v1::Event& event) {
    const std::scoped_lock lock(mutex_);
    overflowed_ |= events_.size() == kMaxQueuedEvents;
    if (!overflowed_) events_.push_back(event);
    arrived_.notify_one();
  }

  Result<std::vector<v1::Event>> Take(catalog::Clock::duration patience) {
    std::unique_lock lock(mutex_);
    arrived_.wait_for(lock, patience, [&] { return !events_.empty(); });
    if (overflowed_) return Fail(Code::kNoRoom, "this watcher fell too far behind; watch again");
    return std::exchange(events_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<v1::Event> events_;
  bool overflowed_ = false;
};

Status Relay(EventQueue& queue, const Stream<v1::Event>& stream) {
  while (!stream.cancelled()) {
    for (const v1::Event& event : TRY(queue.Take(kCancellationPeriod))) {
      if (!stream.write(event)) return {};
    }
  }
  return {};
}

// Streams the progress of `job`, and then its result.
template <typename T, typename Response>
Status Follow(std::future<Result<T>> outcome, v1::Progress::Stage stage, memory::Job& job,
              const Stream<Response>& stream) {
  Response response;
  while (outcome.wait_for(kStreamPeriod) != std::future_status::ready) {
    *response.mutable_progress() = catalog::Describe(stage, job);
    if (stream.cancelled() || !stream.write(response)) job.cancelled = true;
  }
  *response.mutable_result() = TRY(outcome.get());
  stream.write(response);
  return {};
}

}  // namespace

Result<Api::Seat> Api::TakeSeat(Seats& seats, std::string_view what) {
  if (seats.try_acquire()) return Seat(&seats, [](Seats* taken) { taken->release(); });
  return Fail(Code::kNoRoom, "{} {} are under way, which is the limit; try again when one ends",
              kMaxStreams, what);
}

Result<catalog::Snapshot> Api::Find(const std::string& name) {
  return loop_.Call([&] { return catalog_.Find(name); });
}

Result<v1::GetStatusResponse> Api::GetStatus(const v1::GetStatusRequest& request) {
  return Begin<v1::GetStatusResponse>(
             [&](auto done) { catalog_.Report(request.name(), std::move(done)); })
      .get();
}

Result<v1::ListTensorsResponse> Api::ListTensors(const v1::ListTensorsRequest& request) {
  const catalog::Snapshot snapshot = TRY(Find(request.name()));
  const std::vector<formats::Tensor>& tensors = snapshot.checkpoint->tensors;
  uint32_t wanted = request.page_size() != 0 ? request.page_size() : kDefaultPageSize;
  size_t bytes = 0;
  v1::ListTensorsResponse page;
  for (size_t i = TRY(PositionOf(request.page_token(), snapshot.version)); i < tensors.size();
       ++i) {
    if (!request.glob().empty() && !MatchesGlob(request.glob(), tensors[i].name)) continue;
    if (wanted-- == 0 || bytes >= kPageBytes) {
      page.set_next_page_token(PageToken(snapshot.version, i));
      break;
    }
    v1::Tensor& tensor = *page.add_tensors();
    snapshot.arrangement ? snapshot.arrangement->Encode(tensors[i], tensor)
                         : wire::Encode(tensors[i], tensor);
    bytes += tensor.ByteSizeLong();
  }
  if (request.residency()) AddResidency(snapshot, *page.mutable_tensors(), page);
  return page;
}

Result<v1::ListSegmentsResponse> Api::ListSegments(const v1::ListSegmentsRequest& request) {
  const catalog::Snapshot snapshot = TRY(Find(request.name()));
  const size_t first = TRY(PositionOf(request.page_token(), snapshot.version));
  const size_t count =
      request.page_size() != 0 ? std::min(request.page_size(), kMostSegments) : kDefaultPageSize;
  v1::ListSegmentsResponse page =
      loop_.Call([&] { return catalog_.DescribeSegments(snapshot.version, first, count + 1); });
  if (std::cmp_greater(page.segments_size(), count)) {
    page.mutable_segments()->RemoveLast();
    page.set_next_page_token(PageToken(snapshot.version, first + count));
  }
  AddResidency(snapshot, *page.mutable_segments(), page);
  return page;
}

Result<v1::GetMetadataResponse> Api::GetMetadata(const v1::GetMetadataRequest& request) {
  const catalog::Snapshot snapshot = TRY(Find(request.name()));
  const sources::Checkpoint& checkpoint = *snapshot.checkpoint;
  v1::GetMetadataResponse response;
  for (const sources::SourceFile& file : checkpoint.files) {
    *response.add_files() = wire::Encode(file);
  }
  response.mutable_metadata()->insert(checkpoint.metadata.begin(), checkpoint.metadata.end());
  return response;
}

Status Api::Watch(const v1::WatchRequest& request, const Stream<v1::Event>& stream) {
  const Seat seat = TRY(TakeSeat(watches_, "watches"));
  EventQueue queue;
  const catalog::Id watch = loop_.Call([&] {
    return catalog_.Watch([&](const v1::Event& event) {
      const bool for_all = request.name().empty() || event.kind() == v1::Event::KIND_SYNCED;
      if (for_all || event.name() == request.name()) queue.Push(event);
    });
  });
  Status outcome = Relay(queue, stream);
  loop_.Call([&] { catalog_.Unwatch(watch); });
  return outcome;
}

Status Api::Load(const v1::LoadRequest& request, const Stream<v1::LoadResponse>& stream) {
  const Seat seat = TRY(TakeSeat(long_calls_, "long calls"));
  catalog::Id load = 0;
  auto outcome = Begin<v1::GetStatusResponse>([&](auto done) {
    load = catalog_.Load(request, [this, done = std::move(done)](Result<std::string> name) mutable {
      // Reporting at once describes this load's model, whatever happens to its name next.
      name.ok() ? catalog_.Report(*name, std::move(done)) : done(name.error());
    });
  });

  v1::LoadResponse response;
  do {
    const std::optional<v1::Progress> progress =
        loop_.Call([&] { return catalog_.ProgressOf(load); });
    if (!progress) break;
    *response.mutable_progress() = *progress;
    if (stream.cancelled() || !stream.write(response)) loop_.Call([&] { catalog_.Cancel(load); });
  } while (outcome.wait_for(kStreamPeriod) != std::future_status::ready);

  v1::Model model = TRY(outcome.get()).models(0);
  const Status saved =
      Begin<std::monostate>([&](auto done) { catalog_.Save(std::move(done)); }).get();
  if (!saved.ok()) *model.add_notes() = wire::Encode(catalog::ExplainUnsaved(saved.error()));
  const uint64_t warmed = std::min(model.bytes(), model.kept_bytes());
  response.mutable_progress()->set_stage(v1::Progress::STAGE_READING);
  response.mutable_progress()->set_done_bytes(warmed);
  response.mutable_progress()->set_total_bytes(warmed);
  stream.write(response);
  *response.mutable_model() = model;
  stream.write(response);
  return {};
}

Result<v1::UnloadResponse> Api::Unload(const v1::UnloadRequest& request) {
  return Begin<v1::UnloadResponse>(
             [&](auto done) { catalog_.Unload(request.name(), std::move(done)); })
      .get();
}

Status Api::Verify(const v1::VerifyRequest& request, const Stream<v1::VerifyResponse>& stream) {
  const Seat seat = TRY(TakeSeat(long_calls_, "long calls"));
  const auto job = std::make_shared<memory::Job>();
  auto outcome = Begin<v1::Verification>(
      [&](auto done) { catalog_.Verify(request.name(), job, std::move(done)); });
  return Follow(std::move(outcome), v1::Progress::STAGE_VERIFYING, *job, stream);
}

Status Api::Move(const v1::MoveRequest& request, const Stream<v1::MoveResponse>& stream) {
  const Seat seat = TRY(TakeSeat(long_calls_, "long calls"));
  if (request.numa().empty()) return Fail(Code::kInvalid, "give a policy to move to, or \"none\"");
  catalog::NumaPlan plan = TRY(catalog::PlanNumaOnThisHost(request.numa()));
  const auto job = std::make_shared<memory::Job>();
  auto outcome = Begin<v1::MoveResult>(
      [&](auto done) { catalog_.Move(request.name(), std::move(plan), job, std::move(done)); });
  return Follow(std::move(outcome), v1::Progress::STAGE_MOVING, *job, stream);
}

Result<catalog::Snapshot> Api::Warm(const std::string& name,
                                    const std::function<bool()>& cancelled) {
  v1::AttachRequest request;
  request.set_name(name);
  catalog::Id load = 0;
  auto warm =
      Begin<std::string>([&](auto done) { load = catalog_.Prepare(request, std::move(done)); });
  while (warm.wait_for(kCancellationPeriod) != std::future_status::ready) {
    if (cancelled()) loop_.Call([&] { catalog_.Cancel(load); });
  }
  TRY(warm.get());
  return Find(name);
}

Result<v1::PrefetchResponse> Api::Prefetch(const v1::PrefetchRequest& request,
                                           const std::function<bool()>& cancelled) {
  const Seat seat = TRY(TakeSeat(long_calls_, "long calls"));
  catalog::Snapshot snapshot =
      TRY(request.wait() ? Warm(request.name(), cancelled) : Find(request.name()));
  snapshot.content.reset();
  std::vector<memory::Extent> extents = TRY(catalog::SelectTensors(
      *snapshot.checkpoint, {request.tensors().begin(), request.tensors().end()}));
  v1::PrefetchResponse response;
  response.set_tensor_count(extents.size());
  for (const memory::Extent& extent : extents)
    response.set_bytes(response.bytes() + extent.range.bytes);

  if (!request.wait()) {
    v1::AttachRequest warm;
    warm.set_name(request.name());
    loop_.Call([&] {
      catalog_.Prepare(warm, [this, version = snapshot.version,
                              extents = std::move(extents)](const Result<std::string>&) mutable {
        catalog_.Hint(version, std::move(extents));
      });
    });
    return response;
  }
  const auto job = std::make_shared<memory::Job>();
  auto cold = Begin<uint64_t>([&](auto done) {
    catalog_.Prefetch(snapshot.version, std::move(extents), job, std::move(done));
  });
  while (cold.wait_for(kCancellationPeriod) != std::future_status::ready)
    job->cancelled = cancelled();
  response.set_cold_bytes(TRY(cold.get()));
  return response;
}

Result<v1::EvictResponse> Api::Evict(const v1::EvictRequest& request) {
  v1::EvictResponse response;
  response.set_freed_bytes(TRY(
      Begin<uint64_t>([&](auto done) { catalog_.Evict(request.name(), std::move(done)); }).get()));
  return response;
}

Result<v1::PinResponse> Api::Pin(const v1::PinRequest& request) {
  const Seat seat = TRY(TakeSeat(long_calls_, "long calls"));
  TRY(Begin<std::string>([&](auto done) {
        catalog_.Pin(request.name(), request.pin(), std::move(done));
      }).get());
  return v1::PinResponse();
}

}  // namespace weightd::server
