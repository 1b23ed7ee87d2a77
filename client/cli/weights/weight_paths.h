#pragma once

#include <filesystem>
#include <vector>

#include "weightd/v1/service.pb.h"

namespace weightd::cli {

// The weight files of every replica, by way of the store.
std::vector<std::filesystem::path> WeightPaths(const v1::Model& model,
                                               const v1::GetMetadataResponse& metadata);

}  // namespace weightd::cli
