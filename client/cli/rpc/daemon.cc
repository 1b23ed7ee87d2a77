#include "client/cli/rpc/daemon.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "client/cli/rpc/reach.h"
#include "common/base/text.h"
#include "common/os/paths.h"
#include "common/os/socket.h"
#include "weightd/v1/service.grpc.pb.h"

namespace weightd::cli {
namespace {

using Admin = v1::Admin::Stub;
using Models = v1::Models::Stub;

constexpr std::chrono::seconds kConnectTimeout(5);
constexpr std::chrono::seconds kCallTimeout(30);

// A call that waits for a drive may take any time.
enum class Patience : uint8_t { kQuery, kUnlimited };

std::shared_ptr<grpc::Channel> NewChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 1 << 20);  // Error messages travel as metadata.
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// Closing the last channel ends gRPC's threads, which cannot be joined, and Wine crashes if one
// ends just as the process does. An unused channel never connects, but keeps them parked.
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
  // `used` keeps the pointer where LeakSanitizer looks.
  [[gnu::used]] static const auto* const kNeverClosed = new std::shared_ptr(NewChannel(address));
  return NewChannel(address);
}

Code CodeOf(grpc::StatusCode code) {
  switch (code) {
    case grpc::INVALID_ARGUMENT:
      return Code::kInvalid;
    case grpc::NOT_FOUND:
      return Code::kNotFound;
    case grpc::PERMISSION_DENIED:
    case grpc::UNAUTHENTICATED:
      return Code::kDenied;
    case grpc::RESOURCE_EXHAUSTED:
      return Code::kNoRoom;
    case grpc::ABORTED:
    case grpc::ALREADY_EXISTS:
      return Code::kConflict;
    default:
      return Code::kSystem;
  }
}

// Protobuf refuses a string that is not UTF-8. Escaped, such a name is simply not found.
template <typename Request>
Request About(std::string_view name) {
  Request request;
  request.set_name(ToUtf8(name));
  return request;
}

}  // namespace

class Daemon::Channel {
 public:
  Channel(const ReachedRpc& reached, os::Deadline deadline)
      : where_(Quoted(reached.socket.string())),
        token_(reached.endpoint.token),
        channel_(OpenChannel(reached.endpoint.address)),
        deadline_(deadline) {}

  // The kernel accepts connections for a stopped process, so only a reply proves it alive.
  Status AwaitGreeting() const {
    const Clock::time_point start = Clock::now();
    if (channel_->WaitForConnected(LimitOf(kConnectTimeout))) return {};
    return NoAnswer(start);
  }

  template <typename Stub, typename Request, typename Response>
  Result<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                     Response*),
                        const Request& request, Patience patience = Patience::kQuery) const {
    grpc::ClientContext context;
    Authorize(context);
    const Clock::time_point start = Clock::now();
    if (patience == Patience::kQuery) {
      context.set_deadline(LimitOf(kCallTimeout));
    } else if (deadline_ != os::Deadline::max()) {
      context.set_deadline(LimitOf(deadline_ - start));
    }
    Response response;
    TRY(Explain((Stub(channel_).*method)(&context, request, &response), start));
    return response;
  }

  template <typename Response, typename Stub, typename Reader, typename Request>
  Status Stream(Reader (Stub::*method)(grpc::ClientContext*, const Request&),
                const Request& request, const Sink<Response>& sink) const {
    grpc::ClientContext context;
    Authorize(context);
    const Clock::time_point start = Clock::now();
    if (deadline_ != os::Deadline::max()) context.set_deadline(LimitOf(deadline_ - start));
    Stub stub(channel_);
    const Reader reader = (stub.*method)(&context, request);
    Status taken;
    for (Response response; reader->Read(&response);) {
      if (taken.ok()) taken = sink(response);
      if (!taken.ok()) context.TryCancel();
    }
    const grpc::Status status = reader->Finish();
    return taken.ok() ? Explain(status, start) : taken;
  }

  Error Gone(std::string_view detail) const {
    return Fail(Code::kUnavailable, "the daemon at {} went away ({}); its log may say why", where_,
                detail);
  }

 private:
  using Clock = os::Deadline::clock;

  void Authorize(grpc::ClientContext& context) const {
    if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
  }

  // gRPC goes by the wall clock.
  std::chrono::system_clock::time_point LimitOf(Clock::duration longest) const {
    return std::chrono::system_clock::now() + std::min(longest, deadline_ - Clock::now());
  }

  Error NoAnswer(Clock::time_point start) const {
    const auto waited = std::chrono::round<std::chrono::seconds>(Clock::now() - start);
    return Fail(Code::kTimeout,
                "the daemon at {} did not answer within {} s; check whether its process is stopped",
                where_, waited.count());
  }

  // The daemon's own errors are complete as they are; those of the transport are not.
  Status Explain(const grpc::Status& status, Clock::time_point start) const {
    const std::string& message = status.error_message();
    switch (status.error_code()) {
      case grpc::OK:
        return {};
      case grpc::DEADLINE_EXCEEDED:
        return NoAnswer(start);
      case grpc::UNAVAILABLE:
        return Gone(message);
      case grpc::CANCELLED:
        return Fail(Code::kCancelled, "the daemon at {} ended the request: {}", where_, message);
      default:
        if (!message.empty()) return Error{CodeOf(status.error_code()), message};
        return Fail(Code::kProtocol,
                    "the daemon at {} answered with gRPC status {}; it may be older than weightctl",
                    where_, static_cast<int>(status.error_code()));
    }
  }

  std::string where_;
  std::string token_;
  std::shared_ptr<grpc::Channel> channel_;
  os::Deadline deadline_;
};

Result<Daemon> Daemon::Connect(const Globals& globals, Intent intent, os::Deadline deadline) {
  const std::string_view name = intent == Intent::kRead ? os::kStatusSocket : os::kAdminSocket;
  const ReachedRpc found = TRY(
      ReachRpc(globals, name, std::min(deadline, os::Deadline::clock::now() + kConnectTimeout)));
  auto channel = std::make_shared<const Channel>(found, deadline);
  TRY(channel->AwaitGreeting());
  return Daemon(std::move(channel), found.socket.parent_path(), found.endpoint.process_id);
}

Result<v1::GetStatusResponse> Daemon::GetStatus(std::string_view name, bool check_path) const {
  auto request = About<v1::GetStatusRequest>(name);
  request.set_check_path(check_path);
  return channel_->Call(&Models::GetStatus, request);
}

Result<v1::GetMetadataResponse> Daemon::GetMetadata(std::string_view name) const {
  return channel_->Call(&Models::GetMetadata, About<v1::GetMetadataRequest>(name));
}

Result<v1::ListTensorsResponse> Daemon::ListTensors(std::string_view name, std::string_view glob,
                                                    bool residency) const {
  auto request = About<v1::ListTensorsRequest>(name);
  request.set_glob(ToUtf8(glob));
  request.set_residency(residency);
  request.set_page_size(10'000);
  v1::ListTensorsResponse all;
  do {
    v1::ListTensorsResponse page = TRY(channel_->Call(&Models::ListTensors, request));
    for (v1::Tensor& tensor : *page.mutable_tensors()) *all.add_tensors() = std::move(tensor);
    if (page.resident_estimated()) all.set_resident_estimated(true);
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

Result<v1::ListSegmentsResponse> Daemon::ListSegments(std::string_view name) const {
  auto request = About<v1::ListSegmentsRequest>(name);
  request.set_page_size(10'000);
  v1::ListSegmentsResponse all;
  do {
    const v1::ListSegmentsResponse page = TRY(channel_->Call(&Models::ListSegments, request));
    all.mutable_segments()->MergeFrom(page.segments());
    if (page.resident_estimated()) all.set_resident_estimated(true);
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

Status Daemon::Watch(std::string_view name, const Sink<v1::Event>& sink) const {
  TRY(channel_->Stream<v1::Event>(&Models::Watch, About<v1::WatchRequest>(name), sink));
  return channel_->Gone("it ended the watch");
}

Result<v1::Model> Daemon::Load(const v1::LoadRequest& request,
                               const Sink<v1::Progress>& sink) const {
  std::optional<v1::Model> model;
  const auto take = [&](const v1::LoadResponse& response) {
    if (response.has_model()) model = response.model();
    return response.has_progress() ? sink(response.progress()) : Status();
  };
  TRY(channel_->Stream<v1::LoadResponse>(&Admin::Load, request, take));
  if (!model) return channel_->Gone("it ended the load without a model");
  return *std::move(model);
}

Result<v1::UnloadResponse> Daemon::Unload(std::string_view name) const {
  return channel_->Call(&Admin::Unload, About<v1::UnloadRequest>(name));
}

Result<v1::Verification> Daemon::Verify(std::string_view name,
                                        const Sink<v1::Progress>& sink) const {
  std::optional<v1::Verification> result;
  const auto take = [&](const v1::VerifyResponse& response) {
    if (response.has_result()) result = response.result();
    return response.has_progress() ? sink(response.progress()) : Status();
  };
  TRY(channel_->Stream<v1::VerifyResponse>(&Admin::Verify, About<v1::VerifyRequest>(name), take));
  if (!result) return channel_->Gone("it ended the verification without a result");
  return *std::move(result);
}

Result<v1::PrefetchResponse> Daemon::Prefetch(std::string_view name,
                                              std::span<const std::string> tensors,
                                              bool wait) const {
  auto request = About<v1::PrefetchRequest>(name);
  for (const std::string& tensor : tensors) request.add_tensors(ToUtf8(tensor));
  request.set_wait(wait);
  return channel_->Call(&Admin::Prefetch, request, wait ? Patience::kUnlimited : Patience::kQuery);
}

Result<v1::EvictResponse> Daemon::Evict(std::string_view name) const {
  return channel_->Call(&Admin::Evict, About<v1::EvictRequest>(name), Patience::kUnlimited);
}

Result<v1::PinResponse> Daemon::Pin(std::string_view name, bool pin) const {
  auto request = About<v1::PinRequest>(name);
  request.set_pin(pin);
  return channel_->Call(&Admin::Pin, request, pin ? Patience::kUnlimited : Patience::kQuery);
}

Result<v1::MoveResult> Daemon::Move(std::string_view name, const NumaPolicy& policy,
                                    const Sink<v1::Progress>& sink) const {
  auto request = About<v1::MoveRequest>(name);
  request.set_numa(FormatNumaPolicy(policy));
  std::optional<v1::MoveResult> result;
  const auto take = [&](const v1::MoveResponse& response) {
    if (response.has_result()) result = response.result();
    return response.has_progress() ? sink(response.progress()) : Status();
  };
  TRY(channel_->Stream<v1::MoveResponse>(&Admin::Move, request, take));
  if (!result) return channel_->Gone("it ended the move without a result");
  return *std::move(result);
}

Result<v1::ReloadResponse> Daemon::Reload() const {
  return channel_->Call(&Admin::Reload, v1::ReloadRequest());
}

}  // namespace weightd::cli
