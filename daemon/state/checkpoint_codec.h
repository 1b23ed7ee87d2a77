// Between what common/formats finds and the messages that it is stored as.
#pragma once

#include <vector>

#include "common/base/note.h"
#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "weightd/saved/saved.pb.h"

namespace weightd::state {

saved::Note Encode(const Note& note);
Note Decode(const saved::Note& message);

saved::File Encode(const sources::SourceFile& file);
sources::SourceFile Decode(const saved::File& message);

// Keeps what serving needs, and not what only a load does.
saved::Checkpoint Encode(const sources::Checkpoint& checkpoint);
// Refuses a tensor that does not lie within its file.
Result<sources::Checkpoint> Decode(const saved::Checkpoint& message);

template <typename Item, typename Message>
void EncodeAll(const std::vector<Item>& items, google::protobuf::RepeatedPtrField<Message>* out) {
  for (const Item& item : items) out->Add(Encode(item));
}

template <typename Message>
auto DecodeAll(const google::protobuf::RepeatedPtrField<Message>& messages) {
  std::vector<decltype(Decode(Message()))> items;
  items.reserve(messages.size());
  for (const Message& message : messages) items.push_back(Decode(message));
  return items;
}

}  // namespace weightd::state
