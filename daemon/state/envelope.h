// Every stored file is one line, "weightd KIND FORMAT CHECKSUM", and then a message of saved.proto.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "common/base/result.h"
#include "weightd/saved/saved.pb.h"

namespace weightd::state {

std::string Seal(const google::protobuf::Message& message);

// Gives kUnsupported for a newer format, and kBadFile for damage. Errors name the file.
Status Unseal(const std::filesystem::path& path, google::protobuf::Message& message);

// In an arena, since it may have a message for each of many tensors.
template <typename Message>
Result<std::shared_ptr<const Message>> Read(const std::filesystem::path& path) {
  const auto arena = std::make_shared<google::protobuf::Arena>();
  auto* message = google::protobuf::Arena::CreateMessage<Message>(arena.get());
  TRY(Unseal(path, *message));
  return std::shared_ptr<const Message>(arena, message);
}

}  // namespace weightd::state
