// Between our own types and the protobuf messages that carry them.
#pragma once

#include <functional>
#include <string>

#include "common/base/note.h"
#include "common/base/source.h"
#include "common/sources/checkpoint.h"
#include "weightd/v1/model.pb.h"

namespace weightd::wire {

void Encode(const formats::Tensor& tensor, v1::Tensor& message);
v1::File Encode(const sources::SourceFile& file);
v1::LeftOut Encode(const sources::LeftOut& file);
v1::Note Encode(const Note& note);
v1::Source Encode(const Source& source);
Source Decode(const v1::Source& message);

// A checkpoint's tensors and metadata as attach frames, the same for every client.
using TensorEncoder = std::function<void(const formats::Tensor&, v1::Tensor&)>;
std::string EncodeAttachFrames(const sources::Checkpoint& checkpoint, const TensorEncoder& encode);

}  // namespace weightd::wire
