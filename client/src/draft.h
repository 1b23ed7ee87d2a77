#pragma once

#include <weightd/weightd.h>

#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "client/src/arena.h"
#include "client/src/messages.h"
#include "common/base/result.h"

namespace weightd::client {

// What a builder has added so far. It owns the descriptions, and only points at the data. An error
// leaves it as it was.
class Draft {
 public:
  Status AddTensor(const weightd_new_tensor& given);
  Status AddFile(const char* name, std::span<const std::byte> bytes);
  Status AddMetadata(std::string_view key, std::string_view value);

  // In the order that they were added. Every element of each lies within what its caller gave.
  std::span<const weightd_tensor> tensors() const { return tensors_; }
  // The payloads of the frames that offer it all.
  std::vector<std::string> Offer() const { return EncodeOffer(tensors_, metadata_, has_files_); }

 private:
  Status Add(const weightd_new_tensor& given, bool is_file);

  bool has_files_ = false;
  Arena arena_;
  std::vector<weightd_tensor> tensors_;
  std::vector<MetadataEntry> metadata_;
  std::unordered_set<std::string_view> names_;
  std::unordered_set<std::string_view> keys_;
};

}  // namespace weightd::client
