#pragma once

#include <functional>
#include <optional>
#include <string>

#include "daemon/catalog/budget.h"
#include "daemon/catalog/context.h"
#include "daemon/catalog/source_check.h"

namespace weightd::catalog {

// Visits every model about once a second, to see whether its source changed or it has been idle
// for too long.
class Patrol {
 public:
  // Loads a model's source again under its name.
  using Refresh = std::function<void(const Model& model, Done<std::string> done)>;

  Patrol(Context& context, Budget& budget, Keeper& keeper, Refresh refresh);

  void ReportOverwritten(Version& version, const std::string& file);

 private:
  struct Visit {
    std::string name;
    std::shared_ptr<Version> version;
  };

  void Round();
  void React(const std::string& name, Model& model, SourceChange change);
  void EvictIfIdle(const std::shared_ptr<Version>& version);

  Context& context_;
  Budget& budget_;
  Keeper& keeper_;
  Refresh refresh_;
};

}  // namespace weightd::catalog
