#include "daemon/server/attach_session.h"

#include <spdlog/spdlog.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/base/frame.h"
#include "common/base/text.h"
#include "common/wire/descriptors.h"

namespace weightd::server {
namespace {

namespace asio = boost::asio;
using catalog::Clock;
using namespace std::chrono_literals;

constexpr auto kRequestPatience = 10s;
constexpr auto kSendPatience = 60s;
constexpr auto kProgressPeriod = 100ms;
constexpr auto kWindow = 100ms;
constexpr size_t kFramesPerWindow = 200;

constexpr auto kAwait = asio::as_tuple(asio::use_awaitable);

Error Gone() { return Fail(Code::kUnavailable, "the connection ended"); }

std::string Framed(const v1::DaemonFrame& frame) { return Frame(frame.SerializeAsString()); }

std::vector<memory::Extent> ExtentsOf(const v1::Prefetch& request) {
  std::vector<memory::Extent> extents;
  for (const v1::FileRange& range : request.ranges())
    extents.push_back({range.file(), {range.offset(), range.bytes()}});
  return extents;
}

struct FileBatch {
  std::string frame;
  std::vector<os::File> files;
};

Result<FileBatch> ShareFiles(const catalog::Attachment& attachment, size_t first) {
  const memory::Image& image = attachment.snapshot.content->image();
  const std::vector<sources::SourceFile>& files = attachment.snapshot.checkpoint->files;
  FileBatch batch;
  v1::DaemonFrame frame;
  for (size_t i = first; i < std::min(first + kMaxFilesPerFrame, files.size()); ++i) {
    const auto in_image = static_cast<uint32_t>(attachment.first_file + i);
    v1::Files::Entry& entry = *frame.mutable_files()->add_entries();
    *entry.mutable_file() = wire::Encode(files[i]);
    for (const Range range : image.WarmRanges(in_image)) {
      v1::ByteRange& resident = *entry.add_resident();
      resident.set_offset(range.offset);
      resident.set_bytes(range.bytes);
    }
    batch.files.push_back(TRY(image.Share(in_image).About(Printable(entry.file().name()))));
  }
  batch.frame = Framed(frame);
  return batch;
}

}  // namespace

AttachSession::AttachSession(std::unique_ptr<os::LocalStream> stream, os::Peer peer,
                             catalog::Standing standing, catalog::Catalog& catalog)
    : stream_(std::move(stream)),
      peer_(peer),
      standing_(standing),
      catalog_(catalog),
      read_deadline_(stream_->executor()),
      send_timer_(stream_->executor()) {}

void AttachSession::Start(std::function<void()> on_end) {
  on_end_ = std::move(on_end);
  EndUnlessHeardFrom();
  Spawn(Listen());
}

void AttachSession::Spawn(Async<Status> coroutine) {
  asio::co_spawn(
      stream_->executor(), std::move(coroutine),
      [self = shared_from_this()](const std::exception_ptr& thrown, const Status& status) {
        if (thrown) self->Refuse(Fail(Code::kSystem, "the daemon could not serve this"));
        if (!status.ok()) self->Refuse(status.error());
      });
}

void AttachSession::Refuse(const Error& error) {
  if (stream_->is_open() && !mid_frame_) {
    spdlog::debug("ending the connection of pid {}: {}", peer_.process_id, error.message);
    v1::DaemonFrame frame;
    frame.mutable_error()->set_code(static_cast<v1::ErrorCode>(error.code));
    frame.mutable_error()->set_message(Printable(error.message));
    (void)stream_->SendSome(Framed(frame), {});
  }
  End();
}

void AttachSession::End() {
  if (!stream_->is_open()) return;
  stream_->Close();
  read_deadline_.cancel();
  send_timer_.cancel();
  // A worker that timed out will try again, and should find its load further along.
  if (!load_outlives_us_) catalog_.Cancel(load_);
  job_->cancelled = true;
  attachment_.reset();
  offer_.reset();
  catalog_.publisher().Leave(ticket_);
  if (lease_ != 0) catalog_.Detach(lease_);
  if (on_end_) std::exchange(on_end_, {})();
}

void AttachSession::EndUnlessHeardFrom() {
  read_deadline_.expires_after(kRequestPatience);
  read_deadline_.async_wait([self = shared_from_this()](const boost::system::error_code& error) {
    if (error || self->has_asked_) return;
    self->Refuse(Fail(Code::kTimeout, "no request came within {} s", kRequestPatience.count()));
  });
}

AttachSession::Async<Status> AttachSession::Listen() {
  while (true) {
    FramePrefix prefix{};
    if (!co_await stream_->Read(asio::buffer(prefix))) break;
    const Result<uint32_t> bytes = PayloadBytes(prefix, kMaxClientFrameBytes);
    if (!bytes.ok()) co_return bytes.error();
    std::string payload(*bytes, '\0');
    if (!co_await stream_->Read(asio::buffer(payload))) break;
    if (!stream_->is_open()) break;
    if (Status handled = Handle(payload); !handled.ok()) co_return handled;
    co_await Throttle();
  }
  End();
  co_return Status();
}

// A peer that floods is left to fill its own socket buffer.
AttachSession::Async<void> AttachSession::Throttle() {
  if (Clock::now() - window_start_ > kWindow) {
    window_start_ = Clock::now();
    frames_in_window_ = 0;
  }
  if (++frames_in_window_ < kFramesPerWindow) co_return;
  asio::steady_timer pause(stream_->executor(), window_start_ + kWindow);
  co_await pause.async_wait(kAwait);
}

Status AttachSession::Handle(const std::string& payload) {
  v1::ClientFrame frame;
  if (!frame.ParseFromString(payload)) {
    return Fail(Code::kProtocol, "that frame is not a weightd.v1.ClientFrame");
  }
  if (frame.has_cancel()) {
    job_->cancelled = true;
    catalog_.Cancel(load_);
    if (ticket_ != 0 && load_ == 0 && lease_ == 0)
      return Fail(Code::kCancelled, "the attach was cancelled");
  } else if (frame.has_offer()) {
    TRY(TakeOffer(frame.offer()));
  } else if (frame.has_prefetch() && lease_ != 0) {
    catalog_.Hint(leased_version_, ExtentsOf(frame.prefetch()));
  } else if (frame.has_prefetch()) {
    TRY(Ask());
    Spawn(ServePrefetch(std::move(*frame.mutable_prefetch())));
  } else if (frame.has_query_locked()) {
    TRY(Ask());
    v1::DaemonFrame answer;
    *answer.mutable_locked() = TRY(catalog_.FindLocked(frame.query_locked()));
    Spawn(SendLast(std::move(answer)));
  } else if (frame.has_renew()) {
    TRY(Ask());
    lease_ = TRY(catalog_.Renew(frame.renew(), peer_));
    leased_version_ = frame.renew().version();
  } else if (frame.has_attach()) {
    TRY(Ask());
    if (frame.attach().protocol() == 0) {
      return Fail(Code::kProtocol, "the request gives no protocol; this daemon speaks {}",
                  kAttachProtocol);
    }
    Spawn(Serve(std::move(*frame.mutable_attach())));
  }
  return {};
}

Status AttachSession::Ask() {
  read_deadline_.cancel();
  if (!std::exchange(has_asked_, true)) return {};
  return Fail(Code::kProtocol,
              "a connection serves one attach or prefetch; open another for the next");
}

void AttachSession::Answer(Status outcome) {
  answer_ = std::move(outcome);
  if (!mid_frame_) send_timer_.cancel();
}

// Sends progress until the catalog has answered.
AttachSession::Async<Status> AttachSession::AwaitAnswer(v1::Progress::Stage stage) {
  while (!answer_) {
    v1::DaemonFrame frame;
    *frame.mutable_progress() =
        catalog_.ProgressOf(load_).value_or(catalog::Describe(stage, *job_));
    if (Status sent = co_await Send(frame); !sent.ok()) co_return sent;
    if (answer_) break;
    send_timer_.expires_after(kProgressPeriod);
    co_await send_timer_.async_wait(kAwait);
  }
  co_return *std::exchange(answer_, {});
}

AttachSession::Async<Status> AttachSession::ServePrefetch(v1::Prefetch request) {
  catalog_.Prefetch(request.version(), ExtentsOf(request), job_,
                    [weak = weak_from_this()](const Result<uint64_t>& cold) {
                      if (const auto self = weak.lock())
                        self->Answer(cold.ok() ? Status() : cold.error());
                    });
  if (Status answer = co_await AwaitAnswer(); !answer.ok()) co_return answer;
  v1::DaemonFrame frame;
  frame.mutable_prefetched();
  Async<Status> last = SendLast(frame);
  co_return co_await std::move(last);
}

AttachSession::Async<Status> AttachSession::SendLast(v1::DaemonFrame frame) {
  Status sent = co_await Send(frame);
  End();
  co_return sent;
}

AttachSession::Async<Status> AttachSession::Serve(v1::AttachRequest request) {
  if (!stream_->is_open()) co_return Gone();
  if (job_->cancelled) co_return Fail(Code::kCancelled, "the attach was cancelled");
  Async<Status> wait = request.has_key() ? AwaitPublication(request) : AwaitModel(request);
  if (Status answer = co_await std::move(wait); !answer.ok()) co_return answer;
  if (!attachment_) co_return Gone();
  catalog::Attachment attachment = *std::exchange(attachment_, {});
  co_return co_await SendModel(std::move(attachment));
}

catalog::Done<std::string> AttachSession::AttachTo(const v1::AttachRequest& request) {
  return [weak = weak_from_this(), request](const Result<std::string>& name) {
    const auto self = weak.lock();
    if (!self || !self->stream_->is_open()) return;
    Result<catalog::Attachment> attachment =
        name.ok() ? self->catalog_.Attach(*name, self->peer_, request) : name.error();
    if (!attachment.ok()) return self->Answer(attachment.error());
    self->lease_ = attachment->lease;
    self->leased_version_ = attachment->snapshot.version;
    self->attachment_ = *std::move(attachment);
    if (self->load_ == 0) return self->Answer({});
    // A failure to save shows in status, and is no reason to keep a worker from its weights.
    self->catalog_.Save([weak](const Status&) {
      if (const auto later = weak.lock()) later->Answer({});
    });
  };
}

AttachSession::Async<Status> AttachSession::AwaitModel(const v1::AttachRequest& request) {
  const bool known = catalog_.Find(request.name()).ok();
  v1::AttachRequest wanted = request;
  // A load without a source only says which variant a known model must be.
  if (!known && !request.load().has_source()) wanted.clear_load();
  load_outlives_us_ = wanted.has_load() || known;
  load_ = catalog_.Prepare(wanted, AttachTo(request), standing_);
  return AwaitAnswer();
}

AttachSession::Async<Status> AttachSession::AwaitPublication(const v1::AttachRequest& request) {
  using Turn = catalog::Publisher::Turn;
  ticket_ = catalog_.publisher().Await(
      request, standing_, [weak = weak_from_this(), request](const Result<Turn>& turn) {
        const auto self = weak.lock();
        if (!self) return;
        if (turn.ok() && *turn == Turn::kAttach) return self->AttachTo(request)(request.name());
        self->Answer(turn.ok() ? Status() : turn.error());
      });
  Status answer = co_await AwaitAnswer(v1::Progress::STAGE_WAITING);
  if (!answer.ok() || lease_ != 0) co_return answer;
  co_return co_await Build(request);
}

AttachSession::Async<Status> AttachSession::Build(const v1::AttachRequest& request) {
  offer_.emplace();
  v1::DaemonFrame frame;
  frame.mutable_build();
  if (Status sent = co_await Send(frame); !sent.ok()) co_return sent;
  // Building may take any time, and the client is not listening meanwhile.
  while (!answer_ && stream_->is_open()) {
    send_timer_.expires_at(Clock::time_point::max());
    co_await send_timer_.async_wait(kAwait);
  }
  if (!stream_->is_open()) co_return Gone();
  answer_.reset();

  Result<os::Channel> channel = os::Channel::Open();
  if (!channel.ok()) co_return channel.error();
  *frame.mutable_upload() = offer_->DescribeUpload();
  if (Status sent = co_await Send(frame, {&channel->theirs, 1}); !sent.ok()) co_return sent;
  if (!stream_->is_open()) co_return Gone();
  channel->theirs = {};  // Or the upload would never be seen to end.
  load_ = catalog_.publisher().Publish(ticket_, *std::exchange(offer_, {}),
                                       std::move(channel->ours), AttachTo(request));
  co_return co_await AwaitAnswer();
}

Status AttachSession::TakeOffer(const v1::Offer& part) {
  if (!offer_ || offered_)
    return Fail(Code::kProtocol, "it is not this connection's turn to build");
  TRY(offer_->Add(part));
  offered_ = part.complete();
  if (offered_) Answer({});
  return {};
}

AttachSession::Async<Status> AttachSession::SendModel(catalog::Attachment attachment) {
  const catalog::Content& content = *attachment.snapshot.content;
  for (size_t first = 0; first < content.checkpoint->files.size(); first += kMaxFilesPerFrame) {
    if (first > 0) {
      if (Status drained = co_await AwaitDrain(); !drained.ok()) co_return drained;
    }
    const Result<FileBatch> batch = ShareFiles(attachment, first);
    if (!batch.ok()) co_return batch.error();
    if (Status sent = co_await Send(batch->frame, batch->files); !sent.ok()) co_return sent;
  }
  if (Status sent = co_await Send(attachment.snapshot.arrangement->attach_frames); !sent.ok())
    co_return sent;

  v1::DaemonFrame frame;
  frame.mutable_attached()->set_name(attachment.name);
  frame.mutable_attached()->set_version(attachment.snapshot.version);
  frame.mutable_attached()->set_format(content.checkpoint->format);
  if (attachment.node) frame.mutable_attached()->set_node(*attachment.node);
  frame.mutable_attached()->set_path(ToUtf8(attachment.path.string()));
  co_return co_await Send(frame);
}

// A peer gets one batch of files at a time. No event says that a socket has drained.
AttachSession::Async<Status> AttachSession::AwaitDrain() {
  const Clock::time_point start = Clock::now();
  while (stream_->is_open() && stream_->HasFilesInFlight()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kSendPatience) co_return Fail(Code::kTimeout, "the client stopped reading");
    send_timer_.expires_after(20us + waited / 4);
    co_await send_timer_.async_wait(kAwait);
  }
  co_return Status();
}

AttachSession::Async<Status> AttachSession::Send(v1::DaemonFrame frame,
                                                 std::span<const os::File> files) {
  const std::string bytes = Framed(frame);
  co_return co_await Send(bytes, files);
}

AttachSession::Async<Status> AttachSession::Send(std::string_view bytes,
                                                 std::span<const os::File> files) {
  while (!bytes.empty()) {
    if (!stream_->is_open()) co_return Gone();
    const Result<size_t> sent = stream_->SendSome(bytes, files);
    if (!sent.ok()) co_return sent.error();
    if (*sent > 0) files = {};
    bytes.remove_prefix(*sent);
    mid_frame_ = !bytes.empty();
    if (!mid_frame_) break;

    send_timer_.expires_after(kSendPatience);
    send_timer_.async_wait([self = shared_from_this()](const boost::system::error_code& error) {
      if (!error) self->End();
    });
    co_await stream_->AwaitRoom();
    send_timer_.cancel();
  }
  co_return Status();
}

}  // namespace weightd::server
