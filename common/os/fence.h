#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace weightd::os {

// Keeps a thread from being led out of some folders, in which others may put links. It holds for
// every function of file.h and folder.h that reads by path, however the folders change meanwhile.
struct Fence {
  enum class Rule : uint8_t {
    kStayInside,  // Nothing outside the roots is shown.
    kNoLinkOut,   // Anything is, but not by way of a link beneath a root.
  };

  // Fences the calling thread for as long as it lives, unless the fence would stop nothing.
  class Scope {
   public:
    explicit Scope(const Fence& fence);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    // Null unless the calling thread is fenced.
    static const Scope* Current();

    const Fence& fence() const { return fence_; }
    const std::vector<std::filesystem::path>& real_roots() const { return real_roots_; }
    // Those for which roots were passed over.
    const std::vector<std::filesystem::path>& unsafe_links() const { return unsafe_links_; }

   private:
    const Fence& fence_;
    std::vector<std::filesystem::path> real_roots_;
    std::vector<std::filesystem::path> unsafe_links_;
    const Scope* outer_;
  };

  // The same words whatever is out there, or they would tell what is.
  Error Outside() const;

  std::vector<std::filesystem::path> roots;
  Rule rule = Rule::kNoLinkOut;
};

// Whether `error` is the one that the calling thread's fence gives.
bool IsStoppedByFence(const Error& error);

struct TracedRoot {
  std::filesystem::path real;
  std::filesystem::path unsafe_link;  // The first on the way there that a stranger could change.
  std::string fault;                  // Of that link, with the remedy.
};
TracedRoot TraceRoot(const std::filesystem::path& root);

// Where a root really is. Refuses one that is reached by a link of anybody's but root's or ours,
// who could point it anywhere; a fence passes such a root over.
Result<std::filesystem::path> ResolveRoot(const std::filesystem::path& root);

}  // namespace weightd::os
