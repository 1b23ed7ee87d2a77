#include "common/formats/torch/collector.h"

#include <algorithm>
#include <unordered_map>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/reader.h"

namespace weightd::formats::torch {
namespace {

constexpr size_t kNamesInANote = 3;

Result<std::vector<uint64_t>> ReadCounts(Value sequence, std::string_view tensor) {
  if (const Object* size = sequence.object()) sequence = size->arguments[0];  // A torch.Size.
  if (!sequence.Is(Value::Kind::kSequence)) {
    return Damaged("tensor {} lacks its shape or strides", Quoted(tensor));
  }
  TRY(RequireAtMost(sequence.items().size(), kMaxRank, "a tensor's rank"));
  std::vector<uint64_t> counts;
  for (const Value item : sequence.items()) {
    const std::optional<uint64_t> count = item.count();
    if (!count) {
      return Damaged("the shape and strides of tensor {} must be whole numbers, none negative",
                     Quoted(tensor));
    }
    counts.push_back(*count);
  }
  return counts;
}

// The metadata's only flags are `conj` and `neg`: operations that torch has yet to apply.
bool IsLazy(Value metadata) { return metadata[1].integer() == 1 || metadata[3].integer() == 1; }

Result<Range> FindSpan(const Tensor& tensor, uint64_t element_bytes, Range storage,
                       uint64_t offset) {
  const std::optional<uint64_t> bytes = SpannedBytes(tensor.shape, tensor.strides, element_bytes);
  if (!bytes) return Damaged("the shape of tensor {} overflows", Quoted(tensor.name));
  if (*bytes == 0) return Range{storage.offset, 0};  // Its offset may be anything.
  const std::optional<uint64_t> start = CheckedMultiply(offset, element_bytes);
  if (!start || !Range{*start, *bytes}.FitsIn(storage.bytes)) {
    return Damaged("tensor {} reaches outside its storage of {} bytes", Quoted(tensor.name),
                   storage.bytes);
  }
  return Range{storage.offset + *start, *bytes};
}

}  // namespace

Status Collector::AddTensor(std::string name, Value arguments, bool has_dtype) {
  const Storage storage = TRY(ResolveStorage(arguments[0], locate_));
  const std::optional<uint64_t> offset = arguments[1].count();
  Tensor tensor{.name = std::move(name)};
  tensor.shape = TRY(ReadCounts(arguments[2], tensor.name));
  tensor.strides = TRY(ReadCounts(arguments[3], tensor.name));
  if (!offset || tensor.shape.size() != tensor.strides.size()) {
    return Damaged("tensor {} lacks an offset, or a stride for each dimension",
                   Quoted(tensor.name));
  }
  return Add(std::move(tensor), has_dtype ? FindElementType(arguments[6]) : storage.type,
             storage.range, *offset, IsLazy(arguments[has_dtype ? 7 : 6]));
}

Status Collector::AddStorage(std::string name, Value id) {
  const Storage storage = TRY(ResolveStorage(id, locate_));
  return Add({.name = std::move(name), .shape = {storage.count}, .strides = {1}}, storage.type,
             storage.range, 0, false);
}

void Collector::LeaveOut(std::string name, std::string_view kind) {
  left_out_[kind].push_back(std::move(name));
}

Status Collector::Add(Tensor tensor, const ElementType& type, Range storage, uint64_t offset,
                      bool lazy) {
  // Without an element size, all that is known of a tensor is that it lies in its storage.
  const bool sized = type.bytes != 0;
  const Range span = TRY(FindSpan(tensor, type.bytes, storage, offset));
  tensor.range = sized ? span : storage;
  const bool packed = IsRowMajor(tensor.shape, tensor.strides) && (sized || offset == 0);
  tensor.dtype = lazy ? kOpaque : type.dtype;

  if (tensor.dtype == "F4") {  // torch counts pairs of elements, where we count elements.
    if (packed && !tensor.shape.empty() && span.bytes != 0) {
      tensor.shape.back() *= 2;
    } else {
      tensor.dtype = kOpaque;
    }
  }
  if (tensor.dtype == kOpaque) {
    (lazy ? lazy_names_ : opaque_names_).push_back(tensor.name);
    if (!lazy) opaque_types_.push_back(ToUtf8(type.torch_name));
    if (!packed) tensor.shape = {tensor.range.bytes};
  }
  if (packed || tensor.dtype == kOpaque) tensor.strides = std::vector<uint64_t>();
  contents_.tensors.push_back(std::move(tensor));
  return {};
}

// The keys 1 and "1" have the same name, as have "a.b" and a "b" inside an "a".
Status Collector::RenameDuplicates() {
  std::unordered_map<std::string, uint64_t> uses(contents_.tensors.size());
  std::vector<Tensor*> duplicates;
  for (Tensor& tensor : contents_.tensors) {
    if (!uses.emplace(tensor.name, 1).second) duplicates.push_back(&tensor);
  }
  if (duplicates.empty()) return {};

  std::vector<std::string> renamed;
  for (Tensor* tensor : duplicates) {
    const std::string stem = tensor->name;
    while (!uses.emplace(tensor->name, 1).second) {
      tensor->name = fmt::format("{}#{}", stem, ++uses[stem]);
    }
    TRY(RequireAtMost(tensor->name.size(), kMaxNameBytes, "the length of a tensor's name"));
    renamed.push_back(tensor->name);
  }
  contents_.notes.push_back(
      {"renamed", fmt::format("different keys join to the same name, so the later ones became {}",
                              ListOf(renamed, kNamesInANote))});
  return {};
}

Result<Contents> Collector::Finish() && {
  std::vector<Note>& notes = contents_.notes;
  std::string left_out;
  for (const auto& [kind, names] : left_out_) {
    left_out +=
        fmt::format("{}{} {}", left_out.empty() ? "" : "; ", kind, ListOf(names, kNamesInANote));
  }
  if (!left_out.empty()) {
    notes.push_back(
        {"left-out", "unsupported, and left out: " + left_out, "save them as plain dense tensors"});
  }
  if (contents_.tensors.empty()) {
    if (!notes.empty()) {
      return Fail(Code::kBadFile, "this PyTorch file has no tensors that can be served ({}); {}",
                  notes[0].message, notes[0].remedy);
    }
    return Fail(Code::kBadFile,
                "this PyTorch file holds no tensors, only other objects such as a trainer's "
                "settings; name the file that has the weights");
  }
  if (!opaque_names_.empty()) notes.push_back(OpaqueNote(opaque_names_, opaque_types_));
  if (!lazy_names_.empty()) {
    notes.push_back({"unresolved",
                     fmt::format("saved before being conjugated or negated, so served as opaque "
                                 "bytes: {}",
                                 ListOf(lazy_names_, kNamesInANote)),
                     "call resolve_conj() and resolve_neg() on them before saving"});
  }
  TRY(RenameDuplicates());
  return std::move(contents_);
}

}  // namespace weightd::formats::torch
