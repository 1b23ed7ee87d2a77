#include "daemon/state/checkpoint_codec.h"

#include "common/base/text.h"

namespace weightd::state {

saved::Note Encode(const Note& note) {
  saved::Note message;
  message.set_topic(note.topic);
  message.set_message(note.message);
  message.set_remedy(note.remedy);
  return message;
}

Note Decode(const saved::Note& message) {
  return {message.topic(), message.message(), message.remedy()};
}

saved::File Encode(const sources::SourceFile& file) {
  saved::File message;
  message.set_path(file.part.path.string());
  message.set_name(file.part.name);
  message.set_prefix(file.part.prefix);
  message.set_sha256(file.part.sha256);
  message.set_device(file.identity.device);
  message.set_inode(file.identity.inode);
  message.set_born_ns(file.identity.born_ns);
  message.set_bytes(file.identity.bytes);
  message.set_modified_ns(file.identity.modified_ns);
  return message;
}

sources::SourceFile Decode(const saved::File& message) {
  return {{message.path(), message.name(), message.prefix(), message.sha256()},
          {message.device(), message.inode(), message.born_ns(), message.bytes(),
           message.modified_ns()}};
}

saved::Checkpoint Encode(const sources::Checkpoint& checkpoint) {
  saved::Checkpoint message;
  message.set_prepared_bytes(checkpoint.prepared_bytes);
  message.set_format(checkpoint.format);
  message.set_entry(checkpoint.entry);
  EncodeAll(checkpoint.files, message.mutable_files());
  EncodeAll(checkpoint.side_files, message.mutable_side_files());
  for (const formats::Tensor& tensor : checkpoint.tensors) {
    v1::Tensor& out = *message.add_tensors();
    out.set_name(tensor.name);
    out.set_dtype(tensor.dtype);
    out.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    out.mutable_strides()->Add(tensor.strides.begin(), tensor.strides.end());
    out.set_file(tensor.file);
    out.set_offset(tensor.range.offset);
    out.set_bytes(tensor.range.bytes);
    if (tensor.scale) out.set_scale(*tensor.scale);
  }
  for (const auto& [key, value] : checkpoint.metadata) {
    saved::Pair& pair = *message.add_metadata();
    pair.set_key(key);
    pair.set_value(value);
  }
  return message;
}

Result<sources::Checkpoint> Decode(const saved::Checkpoint& message) {
  sources::Checkpoint checkpoint{.format = message.format(),
                                 .entry = message.entry(),
                                 .files = DecodeAll(message.files()),
                                 .side_files = DecodeAll(message.side_files())};
  if (checkpoint.files.empty()) return Fail(Code::kBadFile, "it describes no file");
  checkpoint.tensors.reserve(message.tensors_size());
  for (const v1::Tensor& tensor : message.tensors()) {
    const Range range{tensor.offset(), tensor.bytes()};
    if (tensor.file() >= checkpoint.files.size() ||
        !range.FitsIn(checkpoint.files[tensor.file()].identity.bytes)) {
      return Fail(Code::kBadFile, "tensor {} lies outside its file", Quoted(tensor.name()));
    }
    checkpoint.tensors.push_back({tensor.name(),
                                  tensor.dtype(),
                                  {tensor.shape().begin(), tensor.shape().end()},
                                  {tensor.strides().begin(), tensor.strides().end()},
                                  tensor.file(),
                                  range});
    if (tensor.has_scale()) checkpoint.tensors.back().scale = tensor.scale();
  }
  checkpoint.prepared_bytes = message.prepared_bytes();
  for (const saved::Pair& pair : message.metadata()) checkpoint.metadata[pair.key()] = pair.value();
  return checkpoint;
}

}  // namespace weightd::state
