#pragma once

#include <string>

#include "weightd/v1/model.pb.h"

namespace weightd::cli {

// A table of the files, and one of the metadata in the order of its keys, with long values cut.
std::string FilesAndMetadata(const google::protobuf::RepeatedPtrField<v1::File>& files,
                             const google::protobuf::Map<std::string, std::string>& metadata);

// Empty if nothing is. `count` includes those that are not listed.
std::string LeftOutTable(const google::protobuf::RepeatedPtrField<v1::LeftOut>& files,
                         uint64_t count);

}  // namespace weightd::cli
