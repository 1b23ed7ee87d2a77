#include "client/src/messages.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "common/base/frame.h"
#include "common/base/text.h"

namespace weightd::client {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;
using protozero::pbf_writer;

// Fields are matched by wire type too. As in protobuf, one of the wrong type counts as unknown.
constexpr uint32_t Number(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::varint);
}
constexpr uint32_t Bytes(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::length_delimited);
}
constexpr uint32_t Float(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::fixed32);
}

pbf_reader Read(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

std::string_view GetView(pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

void AppendPacked(pbf_reader& message, std::vector<uint64_t>& numbers) {
  const std::string_view packed = GetView(message);
  const char* const end = packed.data() + packed.size();
  for (const char* at = packed.data(); at != end;) {
    numbers.push_back(protozero::decode_varint(&at, end));
  }
}

// The last value of a field, which for an absent one is its default.
std::string_view BytesAt(std::string_view bytes, uint32_t field) {
  std::string_view value;
  for (pbf_reader message = Read(bytes); message.next(field, pbf_wire_type::length_delimited);) {
    value = GetView(message);
  }
  return value;
}

std::optional<uint64_t> OptionalNumberAt(std::string_view bytes, uint32_t field) {
  std::optional<uint64_t> value;
  for (pbf_reader message = Read(bytes); message.next(field, pbf_wire_type::varint);) {
    value = message.get_uint64();
  }
  return value;
}

uint64_t NumberAt(std::string_view bytes, uint32_t field) {
  return OptionalNumberAt(bytes, field).value_or(0);
}

std::vector<std::string_view> RepeatedAt(std::string_view bytes, uint32_t field) {
  std::vector<std::string_view> values;
  for (pbf_reader message = Read(bytes); message.next(field, pbf_wire_type::length_delimited);) {
    values.push_back(GetView(message));
  }
  return values;
}

std::string EncodeSource(const Source& source) {
  std::string bytes;
  pbf_writer message(bytes);
  message.add_string(1, source.location);
  message.add_string(2, source.cache_dir);
  message.add_string(3, source.variant);
  message.add_bool(4, source.raw);
  return bytes;
}

weightd_row_range DecodeRowRange(std::string_view entry) {
  return {.first_row = NumberAt(entry, 1),
          .row_count = NumberAt(entry, 2),
          .node = static_cast<uint32_t>(NumberAt(entry, 3))};
}

}  // namespace

std::string EncodeAttach(const AttachRequest& request) {
  std::string payload;
  {
    // A nested writer fills in its length when it is destroyed.
    pbf_writer frame(payload);
    pbf_writer attach(frame, 1);
    attach.add_uint32(1, kAttachProtocol);
    attach.add_string(2, request.name);
    if (request.source) {
      pbf_writer load(attach, 3);
      load.add_message(1, EncodeSource(*request.source));
      load.add_uint32(3, request.backing);
      if (!request.numa.empty()) load.add_string(9, request.numa);
    }
    if (request.node) attach.add_uint32(4, *request.node);
    attach.add_packed_uint32(5, request.allowed_cpus.begin(), request.allowed_cpus.end());
    if (request.current_cpu) attach.add_uint32(6, *request.current_cpu);
  }
  return payload;
}

std::string EncodeCancel() {
  std::string payload;
  pbf_writer(payload).add_message(2, std::string());
  return payload;
}

std::string EncodePrefetch(std::string_view version, std::span<const FileRange> ranges) {
  std::string payload;
  {
    pbf_writer frame(payload);
    pbf_writer prefetch(frame, 3);
    if (!version.empty()) prefetch.add_string(1, version.data(), version.size());
    for (const auto& [file, range] : ranges) {
      pbf_writer entry(prefetch, 2);
      entry.add_uint32(1, file);
      entry.add_uint64(2, range.offset);
      entry.add_uint64(3, range.bytes);
    }
  }
  return payload;
}

DaemonFrame DecodeFrame(std::string_view payload) {
  DaemonFrame frame;
  for (pbf_reader message = Read(payload); message.next();) {
    if (message.wire_type() == pbf_wire_type::length_delimited &&
        message.tag() <= static_cast<uint32_t>(DaemonFrame::Kind::kPrefetched)) {
      frame = {static_cast<DaemonFrame::Kind>(message.tag()), GetView(message)};
    } else {
      message.skip();
    }
  }
  return frame;
}

Error DecodeFailure(std::string_view body) {
  const uint64_t code = NumberAt(body, 1);
  const bool known = code != 0 && code <= static_cast<uint64_t>(Code::kSystem);
  return {known ? static_cast<Code>(code) : Code::kSystem, ToUtf8(BytesAt(body, 2))};
}

weightd_progress DecodeProgress(std::string_view body) {
  return {.struct_size = sizeof(weightd_progress),
          .stage = static_cast<uint32_t>(NumberAt(body, 1)),
          .done_bytes = NumberAt(body, 2),
          .total_bytes = NumberAt(body, 3)};
}

MetadataEntry DecodeMetadata(std::string_view body) {
  return {.key = BytesAt(body, 1), .value = BytesAt(body, 2)};
}

Attached DecodeAttached(std::string_view body) {
  return {.name = BytesAt(body, 1),
          .version = BytesAt(body, 2),
          .format = BytesAt(body, 3),
          .node = OptionalNumberAt(body, 4)};
}

std::vector<std::string_view> SplitBatch(std::string_view body) { return RepeatedAt(body, 1); }

FileEntry DecodeFile(std::string_view entry) {
  const std::string_view file = BytesAt(entry, 1);
  FileEntry decoded{.name = BytesAt(file, 1), .bytes = NumberAt(file, 2)};
  for (const std::string_view range : RepeatedAt(entry, 2)) {
    decoded.resident.push_back({.offset = NumberAt(range, 1), .bytes = NumberAt(range, 2)});
  }
  return decoded;
}

// The one message that comes by the hundred thousand, and so is read in one pass.
void DecodeTensor(std::string_view entry, TensorEntry& tensor) {
  tensor = {.shape = std::move(tensor.shape),
            .strides = std::move(tensor.strides),
            .row_ranges = std::move(tensor.row_ranges)};
  tensor.shape.clear();
  tensor.strides.clear();
  tensor.row_ranges.clear();
  for (pbf_reader message = Read(entry); message.next();) {
    // clang-format off
    switch (message.tag_and_type()) {
      case Bytes(1):  tensor.name = GetView(message); break;
      case Bytes(2):  tensor.dtype = GetView(message); break;
      case Bytes(3):  AppendPacked(message, tensor.shape); break;
      case Number(3): tensor.shape.push_back(message.get_uint64()); break;
      case Bytes(4):  AppendPacked(message, tensor.strides); break;
      case Number(4): tensor.strides.push_back(message.get_uint64()); break;
      case Number(5): tensor.file = message.get_uint32(); break;
      case Number(6): tensor.range.offset = message.get_uint64(); break;
      case Number(7): tensor.range.bytes = message.get_uint64(); break;
      case Number(9): tensor.element_bytes = message.get_uint32(); break;
      case Float(10): tensor.scale = message.get_float(); break;
      case Bytes(12): tensor.row_ranges.push_back(DecodeRowRange(GetView(message))); break;
      default:        message.skip();
    }
    // clang-format on
  }
}

}  // namespace weightd::client
