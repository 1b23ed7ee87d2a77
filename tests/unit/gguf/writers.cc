#include "tests/unit/gguf/writers.h"

namespace weightd::test {
namespace {

std::string Word(size_t count) { return Bytes(static_cast<uint32_t>(count)); }

std::string Padded(std::string bytes, size_t unit) {
  bytes.append((unit - bytes.size() % unit) % unit, '\0');
  return bytes;
}

}  // namespace

std::string Patched(std::string file, size_t offset, std::string_view bytes) {
  file.replace(offset, bytes.size(), bytes);
  return file;
}

std::string GgufString(std::string_view text) { return Bytes<uint64_t>(text.size()).append(text); }

std::string GgufArray(uint32_t type, uint64_t count, std::string_view elements) {
  return Bytes(type, count).append(elements);
}

std::string GgufFile::Encode() const {
  std::vector<Pair> pairs = metadata;
  if (alignment) pairs.push_back({"general.alignment", 4, Bytes(*alignment)});
  const size_t unit = alignment.value_or(32);

  std::string head =
      "GGUF" + Bytes<uint32_t, uint64_t, uint64_t>(version, tensors.size(), pairs.size());
  for (const Pair& pair : pairs) head += GgufString(pair.key) + Bytes(pair.type) + pair.value;
  std::string data;
  size_t needed = 0;
  for (const Tensor& tensor : tensors) {
    head += GgufString(tensor.name) + Word(tensor.shape.size());
    for (size_t i = tensor.shape.size(); i-- > 0;) head += Bytes(tensor.shape[i]);
    head += Bytes(tensor.type, tensor.offset.value_or(data.size()));
    data += tensor.bytes;
    if (!tensor.bytes.empty()) needed = data.size();
    data = Padded(std::move(data), unit);
  }
  if (padded) return Padded(head, unit) + data;
  return needed == 0 ? head : Padded(head, unit) + data.substr(0, needed);
}

std::string SbsFile::Encode() const {
  const size_t directory_bytes = 16 + 32 * blobs.size();
  std::string file = Padded(std::string(version == 1 ? directory_bytes : 16, '\0'), 256);
  std::string keys;
  std::string ranges;
  for (const Blob& blob : blobs) {
    keys += (blob.key + std::string(16, '\0')).substr(0, 16);
    ranges += Bytes<uint64_t, uint64_t>(file.size(), blob.bytes.size());
    file = Padded(file + blob.bytes, 256);
  }
  const auto header = [](size_t count, uint64_t size) {
    return "SBS\n" + Word(count) + Bytes(size);
  };
  if (version == 1) return Patched(file, 0, header(blobs.size(), file.size()) + keys + ranges);
  file = Patched(Padded(file + std::string(directory_bytes, '\0'), 256), 0, header(0, 65536));
  return Patched(file, file.size() - directory_bytes,
                 keys + ranges + header(blobs.size(), file.size()));
}

std::string TocRecord(std::string_view name, std::string_view fields) {
  const std::string padded = Padded(std::string(name), 4);
  const std::string body = (Word(padded.size() / 4) + padded).append(fields);
  return Word(body.size() / 4) + body;
}

}  // namespace weightd::test
