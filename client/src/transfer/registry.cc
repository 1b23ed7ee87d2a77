#include "client/src/transfer/registry.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <tuple>

#include "client/gpu/device.h"
#include "client/src/frame_reader.h"

namespace weightd::client {
namespace {

// Small enough that the GPU copies one while the next is registered, and that a caller who takes a
// few tensors pins little else.
constexpr uint64_t kRegistrationBytes = 64 * kMiB;
constexpr std::chrono::seconds kAnswerLife{1};
constexpr std::chrono::seconds kLongestAnswer{2};

Result<Locked> AskLocked(const Attachment& model) try {
  const std::string body =
      TRY(AskApart(model.daemon().socket, EncodeQueryLocked(model.version(), model.node()),
                   DaemonFrame::Kind::kLocked, kLongestAnswer));
  Locked locked = DecodeLocked(body);
  std::pair<uint32_t, uint64_t> reached;
  for (const auto& [file, range] : locked.ranges) {
    if (file >= model.files().size() || !range.FitsIn(model.files()[file].bytes) ||
        range.bytes == 0 || range.offset % os::PageBytes() != 0 ||
        std::pair(file, range.offset) < reached) {
      return MalformedFrame(model.daemon().socket);
    }
    reached = {file, range.end()};
  }
  return locked;
} catch (const protozero::exception&) {
  return MalformedFrame(model.daemon().socket);
}

uint64_t BytesUntil(uint64_t end, Range range) { return std::min(end, range.end()) - range.offset; }

}  // namespace

Result<std::shared_ptr<const Registration>> Registration::Make(const Means& means,
                                                               const os::Mapping& file,
                                                               Range range) {
  const auto made = std::make_shared<Registration>(means, TRY(file.Alias(range)), range);
  TRY(made->alias_->Populate({0, range.bytes}));
  TRY(means.cuda.register_host(made->alias_->data(), RoundUp(range.bytes, os::PageBytes()),
                               means.flags));
  made->registered_ = true;
  return std::shared_ptr<const Registration>(made);
}

Registration::~Registration() {
  if (means_.cuda.is_inherited()) {
    // A driver may keep pinned ranges out of a fork, and something else may be there by now.
    std::ignore = alias_.release();
    return;
  }
  if (!registered_) return;
  const gpu::InContext scope(means_.cuda, means_.context);
  if (scope.entered().ok()) (void)means_.cuda.unregister_host(alias_->data());
}

void Registry::Refresh() {
  // Ending one may wait for the GPU, so these outlive the lock.
  std::vector<std::shared_ptr<const Registration>> unlocked;
  const std::scoped_lock lock(mutex_);
  if (std::chrono::steady_clock::now() < ask_again_ || (refusal_ && registrations_.empty())) return;
  locked_ = AskLocked(model_).About("cannot learn what is locked");
  // A daemon that is stuck must not hold up every upload.
  const bool is_stuck = !locked_.ok() && locked_.error().code == Code::kTimeout;
  ask_again_ = std::chrono::steady_clock::now() + (is_stuck ? kLongestSilence : kAnswerLife);
  if (!locked_.ok()) return;  // Silence unlocks nothing: a daemon that restarts locks it all again.
  std::erase_if(registrations_, [&](const auto& each) {
    const Range range = each.second->range();
    const std::optional<Range> locked = LockedFrom({each.first.first, range.offset});
    if (locked && locked->offset <= range.offset && range.end() <= locked->end()) return false;
    unlocked.push_back(each.second);
    return true;
  });
}

Registry::Stretch Registry::Reach(const Registration::Means& means, FileRange wanted) {
  const std::scoped_lock lock(mutex_);
  uint64_t start = 0;
  uint64_t end = model_.files()[wanted.file].bytes;
  const auto next = registrations_.upper_bound({wanted.file, wanted.range.offset});
  if (next != registrations_.end() && next->first.first == wanted.file) {
    end = next->second->range().offset;
    if (end <= wanted.range.offset)
      return {BytesUntil(next->first.second, wanted.range), next->second};
  }
  if (next != registrations_.begin() && std::prev(next)->first.first == wanted.file) {
    start = std::prev(next)->first.second;
  }
  return Fill(means, wanted, {start, end - start});
}

Registry::Stretch Registry::Fill(const Registration::Means& means, FileRange wanted, Range gap) {
  const auto [file, range] = wanted;
  if (!refusal_ && locked_.ok() && !locked_->in_memory && !gpu::LeavesPagesClean(means.cuda)) {
    refusal_ = Fail(Code::kUnsupported,
                    "this driver might have the model's files written out again if they were "
                    "registered; load it with --backing copy, or install driver 570 or later");
  }
  if (refusal_) return {BytesUntil(gap.end(), range), *refusal_};
  if (!locked_.ok()) return {BytesUntil(gap.end(), range), locked_.error()};
  const std::optional<Range> locked = LockedFrom({file, range.offset});
  if (!locked || locked->offset > range.offset) {
    return {BytesUntil(std::min(gap.end(), locked ? locked->offset : UINT64_MAX), range),
            Fail(Code::kNoRoom,
                 "the daemon has not locked all of these tensors; `weightctl status` says why")};
  }
  const uint64_t window = RoundDown(range.offset, kRegistrationBytes);
  const uint64_t start = std::max({gap.offset, window, locked->offset});
  const uint64_t end = std::min({gap.end(), window + kRegistrationBytes, locked->end()});
  auto made = Registration::Make(means, model_.mapping(file), {start, end - start})
                  .About("cannot register the model");
  if (made.ok()) {
    registrations_[{file, end}] = *made;
  } else {
    refusal_ = made.error();
  }
  return {BytesUntil(end, range), std::move(made)};
}

std::optional<Range> Registry::LockedFrom(Position position) const {
  const std::vector<FileRange>& ranges = locked_->ranges;
  const auto found = std::ranges::upper_bound(ranges, position, {}, [](const FileRange& each) {
    return Position(each.file, each.range.end());
  });
  if (found == ranges.end() || found->file != position.first) return std::nullopt;
  return found->range;
}

}  // namespace weightd::client
