// Protobuf's JSON mapping, with the fields' own names and with zero values printed.
//
// libprotobuf's printer rebuilds its type tables on every call and copies the message into a tree
// to print zeros, which is too slow for 100,000 tensors. Well-known types get no special form here.
#pragma once

#include <initializer_list>
#include <string>

namespace google::protobuf {
class Message;
}

namespace weightd::cli {

// One object on one line, with its newline.
std::string JsonLine(const google::protobuf::Message& message);

// The same, with only the fields of those numbers.
std::string JsonLine(const google::protobuf::Message& message,
                     std::initializer_list<int> field_numbers);

}  // namespace weightd::cli
