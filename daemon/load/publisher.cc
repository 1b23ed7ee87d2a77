#include "daemon/load/publisher.h"

#include <algorithm>

#include "daemon/policy/naming.h"

namespace weightd::core {

Async<std::string> Publisher::GetOrBuild(Task& task, const AttachRequest& request,
                                         Standing standing, Builder build) {
  constexpr size_t kLongestKey = 1024;
  CO_TRY(CheckModelName(request.name));
  CO_TRY(ParseNumaPolicy(request.load.numa));
  if (request.key->size() > kLongestKey) {
    co_return Fail(Code::kInvalid, "the key is longer than {} bytes; use a digest of it",
                   kLongestKey);
  }
  const auto asked = std::make_shared<Origin>();
  asked->request = {.source = {"published:" + request.name},
                    .name = request.name,
                    .backing = Backing::kCopy,
                    .numa = request.load.numa};
  asked->standing = standing;
  asked->key = request.key;

  task.Show(Stage::kWaiting);
  while (true) {
    if (IsPublished(*asked)) co_return request.name;
    CO_TRY(RequireNameOpen(*asked));
    if (!MustWait(*asked)) break;
    AWAIT(Await(task, inventory_.changed()));
  }
  const Hold turn([this, place = building_.insert(building_.end(), asked)] {
    building_.erase(place);
    inventory_.changed().Notify();
  });
  AWAIT_LET(Upload upload, build());
  auto inspect = [asked, own = std::move(upload)]() mutable {
    return InspectUpload(*asked, std::move(own.manifest), std::move(own.bytes));
  };
  AWAIT_LET(std::string name,
            loader_.Load(task, {Intent::kPublish, asked, 0, {}, std::move(inspect)}));
  co_return name;
}

// An operator never waits for a member.
bool Publisher::MustWait(const Origin& asked) const {
  return std::ranges::any_of(building_, [&](const OriginPtr& other) {
    return other->request.name == asked.request.name && other->key == asked.key &&
           (asked.standing.member || !other->standing.member);
  });
}

bool Publisher::IsPublished(const Origin& asked) const {
  const Model* model = inventory_.FindModel(asked.request.name);
  if (model == nullptr || model->origin->key != asked.key) return false;
  // What an operator is building will replace a member's, and its workers must all get the same.
  return asked.standing.member || !model->origin->standing.member || !MustWait(asked);
}

Status Publisher::RequireNameOpen(const Origin& asked) const {
  const std::string& name = asked.request.name;
  if (const Model* model = inventory_.FindModel(name))
    TRY(RequireReplaceable(name, *model->origin, asked.standing));
  if (const Wanted* wanted = inventory_.FindWanted(name))
    TRY(RequireReplaceable(name, *wanted->origin, asked.standing));
  for (const auto& [id, load] : inventory_.loads()) {
    // Who may replace what is being published is decided when that is there.
    if (load.name == name && !load.origin->key)
      TRY(RequireReplaceable(name, *load.origin, asked.standing));
  }
  return {};
}

}  // namespace weightd::core
