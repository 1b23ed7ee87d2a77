#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/catalog/context.h"
#include "weightd/v1/service.pb.h"

namespace weightd::catalog {

// Gives a version another NUMA policy while it is served: checks the nodes' room, puts the policy
// in force, and then migrates. A refusal changes nothing.
class Mover {
 public:
  explicit Mover(Context& context) : context_(context) {}

  // Version::moving keeps `version` serving until `done` is called. `on_adopted` is called as the
  // policy comes into force. `job` shows the progress, and cancels.
  void Move(const std::shared_ptr<Version>& version, NumaPlan plan,
            std::shared_ptr<memory::Job> job, Task on_adopted, Done<v1::MoveResult> done);

  // Calls `then` once the move that is under way has ended.
  void AfterMove(const Version& version, Task then) {
    waiters_[&version].push_back(std::move(then));
  }

 private:
  void End(Version& version, Done<v1::MoveResult> done, Result<v1::MoveResult> result);
  void Migrate(const std::shared_ptr<Version>& version, std::shared_ptr<memory::Job> job,
               Done<v1::MoveResult> done);

  Context& context_;
  std::map<const Version*, std::vector<Task>> waiters_;
};

// Replicas are made by a load, so a move can only put those that there are back on their nodes.
Status RequireSameReplicas(const NumaPolicy& from, const NumaPolicy& to);

// For a model that holds no memory.
v1::MoveResult DescribeIdleMove(const NumaPlan& plan, const sources::Checkpoint& checkpoint);

}  // namespace weightd::catalog
