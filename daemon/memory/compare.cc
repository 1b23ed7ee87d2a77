#include "daemon/memory/compare.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

namespace weightd::memory {
namespace {

struct alignas(os::kDirectAlignment) Buffer {
  std::array<std::byte, 4 * kMiB> bytes;
};

class Sha256 {
 public:
  void Add(std::span<const std::byte> bytes) {
    working_ = working_ && EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1;
  }

  Result<std::string> Finish() {
    std::array<unsigned char, 32> digest{};
    if (!working_ || EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) != 1) {
      return Fail(Code::kSystem, "OpenSSL cannot compute SHA-256; check its configuration");
    }
    std::string hex;
    for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
    return hex;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
  bool working_ = context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1;
};

// The source, read a piece at a time.
class Original {
 public:
  explicit Original(const std::filesystem::path& path)
      : file_(os::File::Open(path)), direct_(file_.ok() ? file_->ReopenDirect() : file_.error()) {}

  // The offset of the first byte that is not as in `served`, if any.
  Result<std::optional<uint64_t>> Check(uint64_t offset, std::span<const std::byte> served) {
    if (!file_.ok()) return file_.error();
    Result<size_t> count = direct_.ok() ? direct_->ReadAt(offset, piece_->bytes) : direct_.error();
    if (!count.ok()) count = TRY(file_->ReadAt(offset, piece_->bytes));
    const auto original = std::span(piece_->bytes).first(*count);
    if (*count == served.size() && std::memcmp(served.data(), original.data(), *count) == 0) {
      return std::optional<uint64_t>();
    }
    return std::optional(offset + (std::ranges::mismatch(served, original).in1 - served.begin()));
  }

 private:
  Result<os::File> file_;
  Result<os::File> direct_;
  std::unique_ptr<Buffer> piece_ = std::make_unique_for_overwrite<Buffer>();
};

}  // namespace

Result<Comparison> Compare(const os::File& served, uint64_t bytes,
                           const std::filesystem::path& source, Job& job) {
  const auto piece = std::make_unique_for_overwrite<Buffer>();
  Original original(source);
  Sha256 hash;
  Comparison comparison;
  // The last piece is a short one, if need be an empty one, so that a longer source shows.
  for (uint64_t offset = 0; offset <= bytes; offset += sizeof(Buffer)) {
    if (job.cancelled) return Fail(Code::kCancelled, "cancelled");
    const auto part = std::span(piece->bytes).first(std::min(sizeof(Buffer), bytes - offset));
    if (TRY(served.ReadAt(offset, part)) < part.size()) {
      return Fail(Code::kBadFile, "it was truncated after it was loaded; load the model again");
    }
    hash.Add(part);
    job.done_bytes += part.size();
    if (comparison.source_error || comparison.first_difference) continue;
    const Result<std::optional<uint64_t>> difference = original.Check(offset, part);
    if (difference.ok()) {
      comparison.first_difference = *difference;
    } else {
      comparison.source_error = difference.error();
    }
  }
  comparison.sha256 = TRY(hash.Finish());
  return comparison;
}

}  // namespace weightd::memory
