#pragma once

#include <functional>
#include <future>
#include <memory>
#include <semaphore>
#include <string_view>

#include "daemon/catalog/catalog.h"
#include "daemon/server/event_loop.h"
#include "weightd/v1/service.pb.h"

namespace weightd::server {

// The caller's end of a streaming call.
template <typename Message>
struct Stream {
  std::function<bool(const Message&)> write;  // False once the caller is gone.
  std::function<bool()> cancelled;
};

// The methods of service.proto, with no gRPC in them. Each blocks its calling thread, which may be
// any but the loop's.
class Api {
 public:
  Api(EventLoop& loop, catalog::Catalog& catalog) : loop_(loop), catalog_(catalog) {}

  Result<v1::GetStatusResponse> GetStatus(const v1::GetStatusRequest& request);
  Result<v1::ListTensorsResponse> ListTensors(const v1::ListTensorsRequest& request);
  Result<v1::GetMetadataResponse> GetMetadata(const v1::GetMetadataRequest& request);
  Status Watch(const v1::WatchRequest& request, const Stream<v1::Event>& stream);

  Status Load(const v1::LoadRequest& request, const Stream<v1::LoadResponse>& stream);
  Result<v1::UnloadResponse> Unload(const v1::UnloadRequest& request);
  Status Verify(const v1::VerifyRequest& request, const Stream<v1::VerifyResponse>& stream);

 private:
  // Calls `start` on the loop with a catalog::Done<T>, and promises what that is given.
  template <typename T, typename Start>
  std::future<Result<T>> Begin(Start start) {
    std::promise<Result<T>> promise;
    std::future<Result<T>> result = promise.get_future();
    loop_.Post([start = std::move(start), promise = std::move(promise)]() mutable {
      start([promise = std::move(promise)](Result<T> value) mutable {
        promise.set_value(std::move(value));
      });
    });
    return result;
  }

  // Each open stream holds a server thread, so some must be left for quick calls.
  static constexpr ptrdiff_t kMaxStreams = 100;
  using Seats = std::counting_semaphore<kMaxStreams>;
  using Seat = std::unique_ptr<Seats, void (*)(Seats*)>;
  static Result<Seat> TakeSeat(Seats& seats, std::string_view what);

  Result<catalog::Snapshot> Find(const std::string& name);

  EventLoop& loop_;
  catalog::Catalog& catalog_;
  Seats watches_{kMaxStreams};
  Seats long_calls_{kMaxStreams};
};

}  // namespace weightd::server
