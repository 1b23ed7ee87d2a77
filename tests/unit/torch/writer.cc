#include "tests/unit/torch/writer.h"

#include <fmt/core.h>

namespace weightd::test {
namespace {

std::string Little(uint64_t number, size_t width) {
  std::string bytes;
  for (; bytes.size() < width; number >>= 8) bytes.push_back(static_cast<char>(number));
  return bytes;
}

std::string Zeros(size_t count) { return Little(0, count); }

std::string Pickled(std::string_view value) { return fmt::format("\x80\x02{}.", value); }

std::string Ints(const std::vector<uint64_t>& numbers) {
  std::string values;
  for (const uint64_t number : numbers) values += pickle::Int(number);
  return pickle::Tuple(values);
}

}  // namespace

namespace pickle {

std::string Int(uint64_t number) {
  if (number <= UINT8_MAX) return "K" + Little(number, 1);
  if (number <= UINT16_MAX) return "M" + Little(number, 2);
  if (number <= INT32_MAX) return "J" + Little(number, 4);
  return "\x8A\x08" + Little(number, 8);
}

std::string Text(std::string_view text) { return "X" + Little(text.size(), 4) + std::string(text); }

std::string Tuple(std::string_view values) { return fmt::format("({}t", values); }

std::string Dict(const NamedBytes& entries) {
  std::string opcodes = "}(";
  for (const auto& [key, value] : entries) opcodes += Text(key) + value;
  return opcodes + "u";
}

std::string Global(std::string_view module, std::string_view name) {
  return fmt::format("c{}\n{}\n", module, name);
}

std::string Call(std::string_view module, std::string_view name, std::string_view arguments) {
  return Global(module, name) + Tuple(arguments) + "R";
}

std::string Storage(std::string_view type, std::string_view key, uint64_t count,
                    std::string_view view) {
  return Tuple(Text("storage") + Global("torch", type) + Text(key) + Text("cuda:0") + Int(count) +
               std::string(view)) +
         "Q";
}

std::string Tensor(std::string_view storage, uint64_t offset, const std::vector<uint64_t>& shape,
                   const std::vector<uint64_t>& strides, std::string_view more,
                   std::string_view function) {
  return Call(
      "torch._utils", function,
      fmt::format("{}{}{}{}\x89N{}", storage, Int(offset), Ints(shape), Ints(strides), more));
}

}  // namespace pickle

std::string Zip(const NamedBytes& entries, const ZipOptions& options) {
  const auto narrow = [&](uint64_t number, size_t width) {
    return Little(options.zip64 ? UINT64_MAX : number, width);
  };
  std::string file;
  std::string directory;
  for (const auto& [name, bytes] : entries) {
    const std::string start =
        Little(20, 2) + Little(0x808, 2) + Little(options.method, 2) + Zeros(8);
    const std::string size = Little(bytes.size(), 8);
    const std::string extra =
        options.zip64 ? Little(1, 2) + Little(24, 2) + size + size + Little(file.size(), 8) : "";
    directory += "PK\1\2" + Zeros(2) + start + narrow(bytes.size(), 4) + narrow(bytes.size(), 4) +
                 Little(name.size(), 2) + Little(extra.size(), 2) + Zeros(10) +
                 narrow(file.size(), 4) + name + extra;
    const size_t padding = file.size() % 7;
    file += "PK\3\4" + start + Zeros(8) + Little(name.size(), 2) + Little(4 + padding, 2) + name +
            "FB" + Little(padding, 2) + Zeros(padding) + bytes;
  }
  const uint64_t offset = file.size();
  file += directory;
  if (options.zip64) {
    const std::string count = Little(entries.size(), 8);
    file += "PK\6\6" + Little(44, 8) + Zeros(12) + count + count + Little(directory.size(), 8) +
            Little(offset, 8) + "PK\6\7" + Zeros(4) + Little(file.size(), 8) + Little(1, 4);
  }
  return file + "PK\5\6" + Zeros(4) + narrow(entries.size(), 2) + narrow(entries.size(), 2) +
         narrow(directory.size(), 4) + narrow(offset, 4) + Little(options.comment.size(), 2) +
         options.comment;
}

std::string ZipCheckpoint(std::string_view root, const std::vector<StorageSpec>& storages,
                          const NamedBytes& more, const ZipOptions& options) {
  NamedBytes entries = {{"m/data.pkl", Pickled(root)}};
  for (const auto& storage : storages) entries.emplace_back("m/data/" + storage.key, storage.bytes);
  for (const auto& [name, bytes] : more) entries.emplace_back("m/" + name, bytes);
  return Zip(entries, options);
}

std::string LegacyCheckpoint(std::string_view root, const std::vector<StorageSpec>& storages,
                             bool little_endian) {
  std::string keys;
  std::string data;
  for (const auto& storage : storages) {
    keys += pickle::Text(storage.key);
    data += Little(storage.count, 8) + storage.bytes;
  }
  return Pickled("\x8A\x0A" + Little(0xA86A20F9469CFC6C, 8) + Little(0x1950, 2)) +
         Pickled(pickle::Int(1001)) +
         Pickled(pickle::Dict({{"little_endian", little_endian ? "\x88" : "\x89"}})) +
         Pickled(root) + Pickled("](" + keys + "e") + data;
}

}  // namespace weightd::test
