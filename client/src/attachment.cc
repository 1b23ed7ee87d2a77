#include "client/src/attachment.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <tuple>

#include "client/src/tensor.h"
#include "common/base/text.h"

namespace weightd::client {
namespace {

std::string_view NameOf(const weightd_tensor& tensor) { return {tensor.name, tensor.name_bytes}; }
std::string_view KeyOf(const weightd_metadata& entry) { return {entry.key, entry.key_bytes}; }

Result<os::Mapping> MapFile(const FileEntry& entry, const os::File& file, os::Access access) {
  // Reading past the end of a mapped file is a SIGBUS, so its size is the kernel's to state.
  const uint64_t actual = TRY(file.Identity()).bytes;
  if (actual < entry.bytes) {
    return Fail(Code::kBadFile, "it has shrunk from {} to {} bytes; load the model again",
                entry.bytes, actual);
  }
  os::Mapping mapping = TRY(os::Mapping::Map(file, entry.bytes, access));
  if (entry.bytes >= os::kHugePageBytes) mapping.PreferHugePages();
  for (const Range& range : entry.resident) {
    if (!range.FitsIn(entry.bytes)) return Fail(Code::kProtocol, "a resident range is outside it");
    const uint64_t start = RoundDown(range.offset, os::PageBytes());
    // This only saves faults. Whatever it misses is mapped at its first use.
    std::ignore = mapping.Populate({start, range.end() - start});
  }
  return mapping;
}

}  // namespace

Status Attachment::AddFile(const FileEntry& entry, const os::File& file, os::Access access) {
  Result<os::Mapping> mapping = MapFile(entry, file, access);
  if (!mapping.ok()) return std::move(mapping).About(Quoted(entry.name)).error();
  files_.push_back({.struct_size = sizeof(weightd_file),
                    .name = arena_.Copy(entry.name),
                    .data = mapping->data(),
                    .bytes = entry.bytes});
  mappings_.push_back(*std::move(mapping));
  bytes_ += entry.bytes;
  access_ = access;
  return {};
}

Status Attachment::AddTensor(const TensorEntry& entry) {
  tensors_.push_back(TRY(DescribeTensor(entry, files_, arena_)));
  return {};
}

void Attachment::AddMetadata(const MetadataEntry& entry) {
  metadata_.push_back({.struct_size = sizeof(weightd_metadata),
                       .key = arena_.Copy(entry.key),
                       .key_bytes = entry.key.size(),
                       .value = arena_.Copy(entry.value),
                       .value_bytes = entry.value.size()});
}

Status Attachment::Finish(const Attached& attached) {
  name_ = attached.name;
  version_ = attached.version;
  format_ = attached.format;
  path_ = attached.path;
  if (attached.node) {
    if (*attached.node > INT32_MAX) {
      return Fail(Code::kProtocol, "the daemon sent a replica on node {}, which no host has",
                  *attached.node);
    }
    node_ = static_cast<int32_t>(*attached.node);
  }
  std::ranges::sort(metadata_, {}, KeyOf);
  slots_.resize(std::bit_ceil(2 * tensors_.size()));
  for (const weightd_tensor& tensor : tensors_) {
    const weightd_tensor*& slot = slots_[SlotOf(NameOf(tensor))];
    if (slot != nullptr) {
      return Fail(Code::kProtocol, "two tensors are named {}", Quoted(NameOf(tensor)));
    }
    slot = &tensor;
  }
  return {};
}

Status Attachment::StopAt(const os::File& alarm) {
  std::string line = fmt::format(
      "weightd: stopping this process: a file of the model {} was overwritten in place, so its "
      "weights have changed under it; replace files by rename, or load it with --backing copy\n",
      Quoted(name_));
  alarm_ = TRY(os::AlarmListener::Start(alarm, std::move(line)).About(Quoted(name_)));
  return {};
}

size_t Attachment::SlotOf(std::string_view name) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(name) & mask;
  while (slots_[slot] != nullptr && NameOf(*slots_[slot]) != name) slot = (slot + 1) & mask;
  return slot;
}

const weightd_tensor* Attachment::FindTensor(std::string_view name) const {
  return slots_[SlotOf(name)];
}

const weightd_metadata* Attachment::FindMetadata(std::string_view key) const {
  const auto found = std::ranges::lower_bound(metadata_, key, {}, KeyOf);
  return found != metadata_.end() && KeyOf(*found) == key ? &*found : nullptr;
}

}  // namespace weightd::client
