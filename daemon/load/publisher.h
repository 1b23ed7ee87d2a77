#pragma once

#include <list>

#include "daemon/load/loader.h"

namespace weightd::core {

// Get-or-build: of the clients that want one name with one key, the earliest builds and the rest
// wait. A builder that leaves or fails passes its turn on. A user's own builds go by their keys
// alone: any that has a word of the key will do.
class Publisher {
 public:
  struct Upload {
    Manifest manifest;
    os::Connection bytes;
  };
  // Has the client build, which may take any time.
  using Builder = std::function<Async<Upload>()>;

  Publisher(Inventory& inventory, Loader& loader, const Budget& budget)
      : inventory_(inventory), loader_(loader), budget_(budget) {}

  // Gives the name once the model with the request's key has it.
  Async<std::string> GetOrBuild(Task& task, const AttachRequest& request, Standing standing,
                                Builder build);

 private:
  // Null if there is none.
  const Model* FindPublished(const Origin& asked) const;
  const Model* FindBuild(const Origin& asked) const;
  bool MustWait(const Origin& asked) const;
  Status RequireRoomIfRefused(const Origin& asked) const;
  Status RequireNameOpen(const Origin& asked) const;

  Inventory& inventory_;
  Loader& loader_;
  const Budget& budget_;
  std::list<OriginPtr> building_;
  // The latest builds that found no room, and their sizes.
  std::list<std::pair<OriginPtr, uint64_t>> refused_;
};

}  // namespace weightd::core
