#include "client/preload/weight_buffer.h"

#include <unistd.h>

#include <algorithm>

#include "client/src/digest.h"

namespace weightd::preload {
namespace {

constexpr size_t kLongestOrigin = 80;  // Two numbers and a digest.

std::string GgmlVariables() {
  std::set<std::string_view> variables;
  for (char** each = environ; *each != nullptr; ++each) {
    if (std::string_view(*each).starts_with("GGML_")) variables.emplace(*each);
  }
  std::string text;
  for (const std::string_view variable : variables) text.append(variable).append("\n");
  return text;
}

std::string LabelFor(std::string file_name) {
  constexpr size_t kLongest = 48;
  const auto is_odd = [](char letter) { return letter < '-' || letter > 'z'; };
  std::ranges::replace_if(file_name, is_odd, '_');
  return "ggml-" + file_name.substr(0, kLongest);
}

}  // namespace

WeightBuffer::WeightBuffer(const Ggml& ggml, os::AnonymousMemory memory, size_t bytes)
    : ggml_(ggml), memory_(std::move(memory)), bytes_(memory_.bytes().first(bytes)) {}

bool WeightBuffer::Holds(const std::byte* address) const {
  return std::less_equal()(bytes_.data(), address) &&
         std::less()(address, std::to_address(bytes_.end()));
}

void WeightBuffer::Describe(GgmlBuffer* buffer, GgmlBufferType* type, const GgmlContext* context) {
  const std::scoped_lock lock(mutex_);
  buffer_ = buffer;
  const std::string_view type_name = ggml_.name_of_type(type);
  if (!IsRepackingType(type_name)) return;
  const LibraryCode code = LibraryCode::Of(type);
  is_repacked_ = true;
  is_on_shortcut_ = !code.digests.empty();
  recipe_ = fmt::format("{} {} {}\n{}\n", type_name, bytes_.size(), code.digests, GgmlVariables());
  for (GgmlTensor* tensor = ggml_.first_tensor(context); tensor != nullptr;
       tensor = ggml_.next_tensor(context, tensor)) {
    if (!Holds(tensor->data) || tensor->viewed != nullptr || ggml_.bytes_of(tensor) == 0) continue;
    unset_.insert(tensor->data);
    const auto format = reinterpret_cast<uintptr_t>(tensor->extra);
    recipe_ += fmt::format("\n{} {} {}", tensor->data - bytes_.data(), tensor->type,
                           format != 0 ? format - code.base : 0);
    for (size_t axis = 0; axis < tensor->sizes.size(); ++axis)
      recipe_ += fmt::format(" {}*{}", tensor->sizes.at(axis), tensor->strides.at(axis));
  }
}

void WeightBuffer::Set(GgmlTensor& tensor, std::span<const std::byte> source, size_t offset) {
  if (!is_repacked_ || is_settled_) return ggml_.set(&tensor, source.data(), offset, source.size());
  const std::scoped_lock lock(mutex_);
  if (!FollowShortcut(tensor, source, offset))
    ggml_.set(&tensor, source.data(), offset, source.size());
  if (source.size() == ggml_.bytes_of(&tensor)) unset_.erase(tensor.data);
  if (unset_.empty()) return holds_weights_ ? Settle() : void();  // Other workers may be waiting.
  if (upload_ && is_on_shortcut_) upload_->Release(*unset_.begin() - bytes_.data());
}

bool WeightBuffer::FollowShortcut(const GgmlTensor& tensor, std::span<const std::byte> source,
                                  size_t offset) {
  is_on_shortcut_ &= holds_weights_ && unset_.contains(tensor.data) && tensor.viewed == nullptr &&
                     offset == 0 && source.size() == ggml_.bytes_of(&tensor);
  const std::optional<Origin> origin = is_on_shortcut_ ? origins_.Find(source) : std::nullopt;
  is_on_shortcut_ = origin && (build_ || EnterShortcut(*origin).ok());
  if (!origin || !is_on_shortcut_) return false;

  origin_list_ +=
      fmt::format("{} {} {}\n", tensor.data - bytes_.data(), origin->file_digest, origin->offset);
  if (upload_) return false;
  is_on_shortcut_ = build_->note().starts_with(origin_list_);
  return is_on_shortcut_;
}

Status WeightBuffer::EnterShortcut(const Origin& first) {
  label_ = LabelFor(first.file_name);
  const std::string key = fmt::format("{}\n{} {}", recipe_, first.file_digest, first.offset);
  Build build = TRY(Build::Get(label_, key, bytes_.size()));
  if (build.is_published()) TRY(build.MapOver(bytes_));
  build_ = std::move(build);
  if (!build_->is_published()) upload_.emplace(*build_, bytes_, kLongestOrigin * unset_.size());
  return {};
}

void WeightBuffer::LeaveShortcut() {
  const std::scoped_lock lock(mutex_);
  is_on_shortcut_ = false;
}

void WeightBuffer::NoteUse() {
  const std::scoped_lock lock(mutex_);
  Settle();
}

void WeightBuffer::Settle() {
  if (is_settled_.exchange(true)) return;
  if (is_on_shortcut_ && build_ && FinishShortcut().ok()) return;
  if (const Status shared = ShareByContent(); !shared.ok()) ExplainPrivateWeights(shared.error());
}

Status WeightBuffer::FinishShortcut() {
  if (!upload_) return {};
  if (!origins_.AreUnchanged()) return Fail(Code::kConflict, "the file has changed");
  TRY(upload_->Finish(origin_list_));
  upload_.reset();
  return build_->MapOver(bytes_);
}

Status WeightBuffer::ShareByContent() {
  upload_.reset();
  build_.reset();
  Build build = TRY(Build::Get(label_, client::DigestOf(bytes_), bytes_.size()));
  if (!build.is_published()) TRY(build.Publish(bytes_, "by content"));
  if (!build.Holds(bytes_)) return Fail(Code::kConflict, "they differ from the shared copy");
  TRY(build.MapOver(bytes_));
  build_ = std::move(build);
  return {};
}

}  // namespace weightd::preload
