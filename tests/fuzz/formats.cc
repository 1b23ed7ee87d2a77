// Feeds the parser that WEIGHTD_FUZZ_FORMAT names, and checks what every parser promises.
#include <cstdlib>
#include <map>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/config.h"
#include "common/formats/detect.h"
#include "common/formats/gguf.h"
#include "common/formats/limits.h"
#include "common/formats/onnx.h"
#include "common/formats/safetensors.h"
#include "common/formats/sbs.h"
#include "common/formats/torch/torch.h"
#include "common/os/process.h"
#include "common/wire/descriptors.h"

namespace weightd::formats {
namespace {

void Check(bool holds, std::string_view promise) {
  if (holds) return;
  fmt::print(stderr, "broken promise: {}\n", promise);
  std::abort();
}

void CheckTensor(const Tensor& tensor, uint64_t file_bytes) {
  Check(tensor.range.FitsIn(file_bytes), "a tensor lies within its file");
  Check(IsUtf8(tensor.name) && tensor.name.size() <= 4 * kMaxNameBytes, "a name is bounded text");
  Check(tensor.shape.size() <= kMaxRank && CountElements(tensor.shape), "a shape is bounded");
  const Dtype* dtype = FindDtype(tensor.dtype);
  if (!tensor.strides.empty()) {
    Check(tensor.strides.size() == tensor.shape.size(), "each dimension has a stride");
    Check(ElementBytes(tensor.dtype) != 0, "only plain types are strided");
    Check(SpannedBytes(tensor.shape, tensor.strides, ElementBytes(tensor.dtype)) ==
              tensor.range.bytes,
          "strides stay within the tensor");
  } else if (dtype != nullptr) {
    Check(PackedBytes(*dtype, tensor.shape) == tensor.range.bytes, "the size fits the shape");
  }
  v1::Tensor message;
  wire::Encode(tensor, message);
}

void FuzzConfig(std::string_view bytes) {
  const Result<Config> config = ScanConfig(bytes);
  if (!config.ok()) return;
  for (const Config::Entry& entry : config->entries) {
    Check(!entry.value.empty() && entry.depth > 0, "an entry has a value, inside the object");
    Check(IsUtf8(entry.Text().value_or("")), "a string is text");
  }
}

void FuzzOnnx(std::string_view bytes) {
  const Result<ExternalData> data = FindExternalData(Reader(bytes));
  if (!data.ok())
    return Check(Printable(data.error().message) == data.error().message, "an error is printable");
  for (const std::string& location : data->locations) {
    Check(bytes.find(location) != std::string_view::npos, "a location comes from the graph");
  }
}

void Fuzz(std::string_view bytes) {
  static const std::string kName = os::Environment("WEIGHTD_FUZZ_FORMAT").value_or("safetensors");
  if (kName == "config") return FuzzConfig(bytes);
  if (kName == "onnx") return FuzzOnnx(bytes);
  static const auto kParse =
      std::map<std::string, Result<Contents> (*)(const Reader&)>{
          {"safetensors", ParseSafetensors},
          {"gguf", ParseGguf},
          {"sbs", ParseSbs},
          {"torch", ParseTorch},
      }
          .at(kName);

  const Reader file(bytes);
  const Result<const Format*> format = DetectFormat(file);
  if (format.ok() && (*format)->parse != kParse) return;
  const Result<Contents> contents = format.ok() ? kParse(file) : format.error();
  if (!contents.ok()) {
    const std::string& message = contents.error().message;
    return Check(!message.empty() && Printable(message) == message, "an error is printable");
  }
  for (const Tensor& tensor : contents->tensors) CheckTensor(tensor, bytes.size());
  for (const auto& [key, value] : contents->metadata) {
    Check(IsUtf8(key) && IsUtf8(value), "metadata is text");
  }
  for (const Note& note : contents->notes) {
    Check(Printable(note.message) == note.message, "a note is printable");
  }
}

}  // namespace
}  // namespace weightd::formats

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weightd::formats::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
