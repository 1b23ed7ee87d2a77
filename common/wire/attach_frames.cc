#include "common/wire/attach_frames.h"

#include "common/base/frame.h"
#include "common/wire/descriptors.h"
#include "weightd/v1/attach.pb.h"

namespace weightd::wire {

std::string EncodeAttachFrames(const sources::Checkpoint& checkpoint, const RowFinder& rows_of) {
  // Small enough that a client decodes one frame while the next is being sent.
  constexpr int kTensorsPerFrame = 512;
  constexpr size_t kMostBytesBesideAName = 64;  // But for odd tensors. Spare room is never touched.
  std::string frames;
  size_t bytes = 0;
  for (const formats::Tensor& tensor : checkpoint.tensors)
    bytes += tensor.name.size() + kMostBytesBesideAName;
  frames.reserve(bytes);
  v1::DaemonFrame frame;
  for (const formats::Tensor& tensor : checkpoint.tensors) {
    v1::Tensors& batch = *frame.mutable_tensors();
    Encode(tensor, *batch.add_tensors(), rows_of(tensor));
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
