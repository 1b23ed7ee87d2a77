// Which NUMA nodes hold a model, laid out for people. All of these leave out a model of which there
// is nothing to say: it has no policy, and its host has one node or none of it was found on any.
#pragma once

#include <span>
#include <string>

#include "client/cli/terminal/table.h"
#include "weightd/v1/model.pb.h"

namespace weightd::cli {

struct NamedModel {
  std::string name;  // As it is to be shown.
  const v1::Model* model;
};

// A row for each model, and a column for each node.
std::string PlacementTable(std::span<const NamedModel> models);

// A whole line, for a summary.
std::string PlacementLine(const v1::Model& model);

// Adds rows of a label and a value.
void AddPlacementFacts(const v1::Model& model, Table& table);

}  // namespace weightd::cli
