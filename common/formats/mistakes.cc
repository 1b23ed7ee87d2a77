#include "common/formats/mistakes.h"

#include <algorithm>
#include <array>
#include <optional>

#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kRaw = "to serve it whole, as one blob, use --raw";
constexpr std::string_view kUnpack = "unpack it, and load what comes out";
constexpr std::string_view kGetGguf = "download a GGUF of the model, or convert it to one";
constexpr std::string_view kConvert = "convert it to safetensors, or serve it whole with --raw";

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view what;
  std::string_view remedy;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "\x1F\x8B\x08", "a compressed archive (gzip)", kUnpack},
    {0, "\x28\xB5\x2F\xFD", "a compressed archive (zstd)", kUnpack},
    {0, "\xFD\x37zXZ\0"sv, "a compressed archive (xz)", kUnpack},
    {0, "BZh", "a compressed archive (bzip2)", kUnpack},
    {0, "\x04\x22\x4D\x18", "a compressed archive (lz4)", kUnpack},
    {0, "7z\xBC\xAF\x27\x1C", "a compressed archive (7-Zip)", kUnpack},
    {0, "Rar!\x1A\x07", "a compressed archive (RAR)", kUnpack},
    {257, "ustar", "a tar archive",
     "unpack it; if it holds 'storages' and 'pickle' it is an obsolete PyTorch checkpoint, which "
     "torch can load and save again"},
    {0, "lmgg", "the obsolete ggml format", kGetGguf},
    {0, "fmgg", "the obsolete ggml format (ggmf)", kGetGguf},
    {0, "tjgg", "the obsolete ggml format (ggjt)", kGetGguf},
    {0, "algg", "the obsolete ggml format (ggla)", kGetGguf},
    {0, "\xFF\xFE<\0"sv, "a saved web page in UTF-16", "download the file itself"},
    {0, "\x89HDF", "an HDF5 (Keras) file", kConvert},
    {0, "\x93NUMPY", "a NumPy .npy array", kConvert},
    {4, "TFL3", "a TensorFlow Lite model", kRaw},
    {0, "\x00\x05\x16\x07"sv, "the attributes that macOS saves beside a file",
     "load the file whose name lacks the leading '._'"},
});

bool IsText(std::string_view head) {
  return std::ranges::none_of(head,
                              [](unsigned char c) { return c < '\t' || (c > '\r' && c < 27); });
}

Error ExplainText(std::string_view text) {
  const std::string lower = Lowercase(text);
  if (lower.starts_with("version https://") && lower.find("\noid sha256:") != std::string::npos) {
    const size_t size_at = lower.find("\nsize ");
    const std::optional<uint64_t> bytes =
        size_at == std::string::npos ? std::nullopt : ParseNumber(Trim(text.substr(size_at + 6)));
    return Fail(Code::kBadFile,
                "this is a Git LFS pointer to {}, not the weights; run `git lfs pull` in that "
                "repository",
                bytes ? "a file of " + FormatSize(*bytes) : "a file");
  }
  if (lower.starts_with('<')) {
    return Fail(Code::kBadFile,
                "this is a saved web page (HTML or XML), not the weights; download from the "
                "/resolve/ link and not the /blob/ one, and log in first if the model is gated");
  }
  const std::string_view line = Trim(text.substr(0, text.find('\n')));
  return Fail(Code::kBadFile,
              "this is text, not weights; it starts {}. If that is a server's error, check the "
              "link, log in if the model is gated, and download it again",
              Quoted(line.size() < 8 ? text.substr(0, 80) : line));
}

}  // namespace

Error ExplainUnknownContent(std::string_view head, uint64_t file_bytes) {
  if (head.empty()) {
    return Fail(Code::kBadFile, "the file is empty; the download failed, so fetch it again");
  }
  for (const Signature& signature : kSignatures) {
    if (head.size() > signature.offset &&
        head.substr(signature.offset).starts_with(signature.bytes)) {
      return Fail(Code::kBadFile, "this is {}; {}", signature.what, signature.remedy);
    }
  }
  if (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    return Fail(Code::kBadFile,
                "this is a plain pickle or a truncated PyTorch checkpoint; fetch it "
                "again, or save it with torch.save");
  }
  if (const std::string_view text = WithoutByteOrderMark(head);
      IsText(text) && !Trim(text).empty()) {
    return ExplainText(Trim(text));
  }
  if (file_bytes < 16) {
    return Fail(Code::kBadFile,
                "truncated: it has only {}; the download is incomplete, so fetch "
                "it again",
                CountOf(file_bytes, "byte"));
  }
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    return Unfinished("it starts with nothing but zeros");
  }
  return Fail(Code::kBadFile,
              "this is not a safetensors, GGUF, gemma.cpp or PyTorch file; {} (engine plans and "
              "the like)",
              kRaw);
}

Error Unfinished(std::string_view evidence) {
  return Fail(Code::kBadFile, "an unfinished download ({}); let it finish, or start it again",
              evidence);
}

}  // namespace weightd::formats
