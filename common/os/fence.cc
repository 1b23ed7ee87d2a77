#include "common/os/fence.h"

#include "common/base/text.h"

namespace weightd::os {
namespace {

namespace fs = std::filesystem;

thread_local const Fence::Scope* current_scope = nullptr;

}  // namespace

Error Fence::Outside() const {
  if (rule == Rule::kNoLinkOut) {
    return Fail(Code::kDenied,
                "a link beneath the daemon's model_roots leads out of them, and a member could "
                "have made it; name its target, or add that to the roots");
  }
  std::string listed;
  for (const fs::path& root : roots) {
    listed += fmt::format("{}{}{}", listed.empty() ? "" : ", ", Quoted(root.string()),
                          ResolveRoot(root).ok() ? "" : ", which is ignored as unsafe");
  }
  return Fail(Code::kDenied,
              "it does not lead to anything beneath the daemon's model_roots ({}); put the files "
              "there, or have an operator add their folder",
              listed.empty() ? "it has none" : listed);
}

bool IsStoppedByFence(const Error& error) {
  return current_scope != nullptr &&
         error.message.ends_with(current_scope->fence().Outside().message);
}

Result<fs::path> ResolveRoot(const fs::path& root) {
  TracedRoot traced = TraceRoot(root);
  if (traced.unsafe_link.empty()) return std::move(traced.real);
  return Fail(Code::kDenied, "the link {} {}", Quoted(traced.unsafe_link.string()), traced.fault);
}

// The roots are resolved anew each time, since one may be mounted after the daemon has started.
Fence::Scope::Scope(const Fence& fence) : fence_(fence), outer_(current_scope) {
  if (fence.roots.empty() && fence.rule == Rule::kNoLinkOut) return;
  for (const fs::path& root : fence.roots) {
    TracedRoot traced = TraceRoot(root);
    traced.unsafe_link.empty() ? real_roots_.push_back(std::move(traced.real))
                               : unsafe_links_.push_back(std::move(traced.unsafe_link));
  }
  current_scope = this;
}

Fence::Scope::~Scope() { current_scope = outer_; }

const Fence::Scope* Fence::Scope::Current() { return current_scope; }

}  // namespace weightd::os
