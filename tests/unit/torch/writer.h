// Writes pickles and PyTorch checkpoints by hand. It shares no code with the reader.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weightd::test {

using NamedBytes = std::vector<std::pair<std::string, std::string>>;

// Each returns the opcodes that leave one value on the stack.
namespace pickle {
std::string Int(uint64_t number);
std::string Text(std::string_view text);
std::string Tuple(std::string_view values);
std::string Dict(const NamedBytes& entries);
std::string Global(std::string_view module, std::string_view name);
std::string Call(std::string_view module, std::string_view name, std::string_view arguments);
std::string Storage(std::string_view type, std::string_view key, uint64_t count,
                    std::string_view view = "");
std::string Tensor(std::string_view storage, uint64_t offset, const std::vector<uint64_t>& shape,
                   const std::vector<uint64_t>& strides, std::string_view more = "",
                   std::string_view function = "_rebuild_tensor_v2");
}  // namespace pickle

struct StorageSpec {
  std::string key;
  uint64_t count;
  std::string bytes;
};

struct ZipOptions {
  bool zip64 = false;
  uint16_t method = 0;
  std::string comment;
};

std::string Zip(const NamedBytes& entries, const ZipOptions& options = {});
std::string ZipCheckpoint(std::string_view root, const std::vector<StorageSpec>& storages,
                          const NamedBytes& more = {}, const ZipOptions& options = {});
std::string LegacyCheckpoint(std::string_view root, const std::vector<StorageSpec>& storages,
                             bool little_endian = true);

}  // namespace weightd::test
