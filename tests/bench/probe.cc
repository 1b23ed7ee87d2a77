// Times calls to a running daemon from inside one process, over a channel that stays open.
// Prints "ready" once it is connected and warmed up, and later its report as JSON.
//
//   weightd_probe latency SOCKET MODEL   attach and status in turn, until standard input ends
//   weightd_probe list SOCKET MODEL      every page of the model's descriptors, once

#include <fmt/format.h>
#include <grpcpp/create_channel.h>
#include <poll.h>
#include <unistd.h>
#include <weightd/weightd.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "weightd/v1/service.grpc.pb.h"

namespace weightd {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Status Check(const grpc::Status& status) {
  if (status.ok()) return {};
  return Fail(Code::kSystem, "{}", status.error_message());
}

Status SayReady() {
  fmt::print("ready\n");
  if (std::fflush(stdout) != 0) return Fail(Code::kSystem, "cannot write to standard output");
  return {};
}

// Waits a millisecond, so that the probe does not keep a core to itself.
bool PauseUnlessInputEnded() {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, 1) == 0;
}

Result<double> TimeAttach(const std::string& name) {
  weightd_model* model = nullptr;
  const auto start = Clock::now();
  const weightd_status status = weightd_attach(name.c_str(), nullptr, &model);
  const double seconds = SecondsSince(start);
  if (status != WEIGHTD_OK) return Fail(Code::kSystem, "{}", weightd_last_error());
  weightd_detach(model);
  return seconds;
}

Result<double> TimeStatus(v1::Models::Stub& daemon) {
  grpc::ClientContext context;
  v1::GetStatusResponse response;
  const auto start = Clock::now();
  TRY(Check(daemon.GetStatus(&context, {}, &response)));
  return SecondsSince(start);
}

Status ReportLatency(v1::Models::Stub& daemon, const std::string& name) {
  TRY(TimeAttach(name));
  TRY(SayReady());
  std::vector<double> attach;
  std::vector<double> status;
  do {
    attach.push_back(TRY(TimeAttach(name)));
    PauseUnlessInputEnded();
    status.push_back(TRY(TimeStatus(daemon)));
  } while (PauseUnlessInputEnded());
  fmt::print("{{\"attach\": [{}], \"status\": [{}]}}\n", fmt::join(attach, ", "),
             fmt::join(status, ", "));
  return {};
}

Status ReportListing(v1::Models::Stub& daemon, const std::string& name) {
  TRY(SayReady());
  while (PauseUnlessInputEnded()) {
  }
  const auto start = Clock::now();
  v1::ListTensorsRequest request;
  request.set_name(name);
  int tensors = 0;
  do {
    grpc::ClientContext context;
    v1::ListTensorsResponse page;
    TRY(Check(daemon.ListTensors(&context, request, &page)));
    tensors += page.tensors_size();
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  fmt::print("{{\"seconds\": {}, \"tensors\": {}}}\n", SecondsSince(start), tensors);
  return {};
}

Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3 || (arguments[0] != "latency" && arguments[0] != "list")) {
    return Fail(Code::kInvalid, "usage: weightd_probe latency|list SOCKET MODEL");
  }
  v1::Models::Stub daemon(
      grpc::CreateChannel("unix://" + arguments[1], grpc::InsecureChannelCredentials()));
  TRY(TimeStatus(daemon));  // The first call connects.
  return (arguments[0] == "latency" ? ReportLatency : ReportListing)(daemon, arguments[2]);
}

}  // namespace
}  // namespace weightd

int main(int argc, char** argv) {
  const weightd::Status status = weightd::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "weightd_probe: {}\n", status.error().message);
  return status.ok() ? 0 : 1;
}
