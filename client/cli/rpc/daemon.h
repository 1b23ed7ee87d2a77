// The daemon's gRPC services as plain calls, so that only one file includes gRPC.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "client/cli/command.h"
#include "common/base/numa_policy.h"
#include "common/base/result.h"
#include "common/os/socket.h"
#include "weightd/v1/service.pb.h"

namespace weightd::cli {

class Daemon {
 public:
  enum class Intent : uint8_t { kRead, kChange };

  // Receives each message of a stream. An error cancels the call and becomes its result.
  template <typename Message>
  using Sink = std::function<Status(const Message&)>;

  // Fails unless a daemon answers on the socket that `intent` needs. No call outlasts `deadline`.
  static Result<Daemon> Connect(const Globals& globals, Intent intent,
                                os::Deadline deadline = os::Deadline::max());

  // Where we found it, which in a container need not be what it calls that folder.
  const std::filesystem::path& runtime_dir() const { return runtime_dir_; }
  // In our PID namespace; zero if the daemon is outside it.
  uint32_t process_id() const { return process_id_; }

  // All models when `name` is empty.
  Result<v1::GetStatusResponse> GetStatus(std::string_view name, bool check_path = false) const;
  Result<v1::GetMetadataResponse> GetMetadata(std::string_view name) const;
  // Gathers every page. An empty `glob` matches all tensors.
  Result<v1::ListTensorsResponse> ListTensors(std::string_view name, std::string_view glob,
                                              bool residency) const;
  Result<v1::ListSegmentsResponse> ListSegments(std::string_view name) const;
  // Returns only when the daemon or `sink` ends it.
  Status Watch(std::string_view name, const Sink<v1::Event>& sink) const;

  // The daemon cancels the load if this process dies, so Ctrl-C needs no handler.
  Result<v1::Model> Load(const v1::LoadRequest& request, const Sink<v1::Progress>& sink) const;
  Result<v1::UnloadResponse> Unload(std::string_view name) const;
  Result<v1::Verification> Verify(std::string_view name, const Sink<v1::Progress>& sink) const;
  Result<v1::PrefetchResponse> Prefetch(std::string_view name, std::span<const std::string> tensors,
                                        bool wait) const;
  Result<v1::EvictResponse> Evict(std::string_view name) const;
  Result<v1::PinResponse> Pin(std::string_view name, bool pin) const;
  Result<v1::MoveResult> Move(std::string_view name, const NumaPolicy& policy,
                              const Sink<v1::Progress>& sink) const;
  Result<v1::ReloadResponse> Reload() const;

 private:
  class Channel;

  Daemon(std::shared_ptr<const Channel> channel, std::filesystem::path runtime_dir,
         uint32_t process_id)
      : channel_(std::move(channel)),
        runtime_dir_(std::move(runtime_dir)),
        process_id_(process_id) {}

  std::shared_ptr<const Channel> channel_;
  std::filesystem::path runtime_dir_;
  uint32_t process_id_;
};

}  // namespace weightd::cli
