#pragma once

#include <memory>
#include <string>
#include <string_view>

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

 private:
  void Migrate(const std::shared_ptr<Version>& version, std::shared_ptr<memory::Job> job,
               Done<v1::MoveResult> done);

  Context& context_;
};

// Replicas are made by a load, so a move can only put those that there are back on their nodes.
Status RequireSameReplicas(const NumaPolicy& from, const NumaPolicy& to);

// For a model that holds no memory.
v1::MoveResult DescribeIdleMove(const NumaPlan& plan, const formats::Checkpoint& checkpoint);

}  // namespace weightd::catalog
