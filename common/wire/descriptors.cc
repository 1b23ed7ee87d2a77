#include "common/wire/descriptors.h"

#include <bit>

#include "common/base/dtype.h"
#include "common/base/frame.h"
#include "common/base/text.h"
#include "weightd/v1/attach.pb.h"

namespace weightd::wire {

void Encode(const formats::Tensor& tensor, v1::Tensor& message) {
  constexpr uint64_t kSmallestPage = 4096;
  const std::vector<uint64_t> strides =
      tensor.strides.empty() ? RowMajorStrides(tensor.shape) : tensor.strides;
  message.set_name(tensor.name);
  message.set_dtype(tensor.dtype);
  message.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  message.mutable_strides()->Add(strides.begin(), strides.end());
  message.set_file(tensor.file);
  message.set_offset(tensor.range.offset);
  message.set_bytes(tensor.range.bytes);
  message.set_alignment(1U << std::countr_zero(tensor.range.offset | kSmallestPage));
  message.set_element_bytes(ElementBytes(tensor.dtype));
  if (tensor.scale) message.set_scale(*tensor.scale);
}

v1::File Encode(const sources::SourceFile& file) {
  v1::File message;
  message.set_name(ToUtf8(file.part.name));
  message.set_bytes(file.identity.bytes);
  return message;
}

v1::LeftOut Encode(const sources::LeftOut& file) {
  v1::LeftOut message;
  message.set_name(ToUtf8(file.name));
  message.set_reason(file.reason);
  return message;
}

v1::Note Encode(const Note& note) {
  v1::Note message;
  message.set_topic(note.topic);
  message.set_message(note.message);
  message.set_remedy(note.remedy);
  return message;
}

v1::Source Encode(const Source& source) {
  v1::Source message;
  message.set_location(source.location);
  message.set_cache_dir(source.cache_dir);
  message.set_variant(source.variant);
  message.set_raw(source.raw);
  message.mutable_exclude()->Add(source.exclude.begin(), source.exclude.end());
  return message;
}

Source Decode(const v1::Source& message) {
  return {message.location(),
          message.cache_dir(),
          message.variant(),
          message.raw(),
          {message.exclude().begin(), message.exclude().end()}};
}

std::string EncodeAttachFrames(const sources::Checkpoint& checkpoint, const TensorEncoder& encode) {
  // Small enough that a client decodes one frame while the next is being sent.
  constexpr int kTensorsPerFrame = 512;
  std::string frames;
  v1::DaemonFrame frame;
  for (const formats::Tensor& tensor : checkpoint.tensors) {
    v1::Tensors& batch = *frame.mutable_tensors();
    encode(tensor, *batch.add_tensors());
    if (batch.tensors_size() == kTensorsPerFrame || &tensor == &checkpoint.tensors.back()) {
      frames += Frame(frame.SerializeAsString());
      batch.Clear();
    }
  }
  for (const auto& [key, value] : checkpoint.metadata) {
    frame.mutable_metadata()->set_key(key);
    frame.mutable_metadata()->set_value(value);
    frames += Frame(frame.SerializeAsString());
  }
  return frames;
}

}  // namespace weightd::wire
