#pragma once

#include "daemon/async/await.h"
#include "daemon/model/model.h"

namespace weightd::core {

// The fields and numbers are those of weightd.v1.Verification.File.
struct FileVerdict {
  enum Outcome : uint8_t { kUnspecified, kMatches, kDiffers, kUnavailable };

  std::string name;
  std::string sha256;
  Outcome source = kUnspecified;
  Outcome digest = kUnspecified;
  std::string fault;
};
using Verification = std::vector<FileVerdict>;

// Compares each file that is served with the one that it came from, and with the digest that the
// source's cache records. A difference is a result, and not an error. The caller keeps `version`.
Async<Verification> Verify(Task& task, const VersionPtr& version, OriginPtr origin);

// The first fault, as an error.
Status RequireSound(const Verification& verification);

}  // namespace weightd::core
