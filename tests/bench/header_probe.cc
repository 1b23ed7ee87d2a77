// Times sources::Open on one file, with a walk over every tensor's name, dtype and shape.
// Prints its report as JSON. header_probe.py does the same with the safetensors package.
//
//   weightd_header_probe WARM_UP_FILE FILE

#include <fmt/core.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/sources/checkpoint.h"

namespace weightd {
namespace {

Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 2) {
    return Fail(Code::kInvalid, "usage: weightd_header_probe WARM_UP_FILE FILE");
  }
  TRY(sources::Open({.location = arguments[0]}));

  const auto start = std::chrono::steady_clock::now();
  const sources::OpenCheckpoint opened = TRY(sources::Open({.location = arguments[1]}));
  uint64_t seen = 0;  // Printed, so that the compiler keeps the walk.
  for (const formats::Tensor& tensor : opened.checkpoint.tensors) {
    seen += tensor.name.size() + tensor.dtype.size();
    for (const uint64_t size : tensor.shape) seen += size;
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  fmt::print("{{\"seconds\": {}, \"tensors\": {}, \"seen\": {}}}\n", elapsed.count(),
             opened.checkpoint.tensors.size(), seen);
  return {};
}

}  // namespace
}  // namespace weightd

int main(int argc, char** argv) {
  const weightd::Status status = weightd::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "weightd_header_probe: {}\n", status.error().message);
  return status.ok() ? 0 : 1;
}
