#include "client/probe/request.h"

#include <bit>

#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::probe {
namespace {

constexpr int32_t kMostRepeats = 10'000;

Result<uint64_t> ParsePowerOfTwo(std::string_view text) {
  const Result<uint64_t> size = ParseSize(text, 0);
  if (!size.ok() || text.find('%') != std::string_view::npos) {
    return Fail(Code::kInvalid, "{} is not a size; write one like 64, 4KiB or 1GiB", Quoted(text));
  }
  if (*size < sizeof(void*)) {
    return Fail(Code::kInvalid, "{} is too small: each load reads {} bytes", Quoted(text),
                sizeof(void*));
  }
  if (!std::has_single_bit(*size)) {
    return Fail(Code::kInvalid, "{} is {} bytes, which is not a power of two; try {} or {}",
                Quoted(text), *size, std::bit_floor(*size), std::bit_ceil(*size));
  }
  return *size;
}

Result<Sizes> ParseSizes(std::string_view text) {
  const size_t colon = text.find(':');
  const uint64_t min = TRY(ParsePowerOfTwo(text.substr(0, colon)));
  if (colon == std::string_view::npos) return Sizes{min, min};
  const uint64_t max = TRY(ParsePowerOfTwo(text.substr(colon + 1)));
  if (min > max) return Fail(Code::kInvalid, "{} runs backwards; write MIN:MAX", Quoted(text));
  return Sizes{min, max};
}

std::optional<uint32_t> ParseIndex(std::string_view text) {
  const std::optional<uint64_t> number = ParseNumber(text);
  if (!number || *number > UINT32_MAX) return std::nullopt;
  return static_cast<uint32_t>(*number);
}

Result<DeviceId> ParseDevice(std::string_view text) {
  if (text.starts_with("cpu:") || text.starts_with("gpu:")) {
    const auto kind = text.front() == 'c' ? DeviceId::Kind::kCpu : DeviceId::Kind::kGpu;
    if (const auto index = ParseIndex(text.substr(4))) return DeviceId{kind, *index};
  }
  return Fail(Code::kInvalid, "{} is not a device; write cpu:N for the CPUs of node N, or gpu:N",
              Quoted(text));
}

Result<os::PageType> ParsePageType(std::string_view text) {
  using enum os::PageType;
  for (const os::PageType type : {kSmall, kTransparentHuge, kReservedHuge}) {
    if (text == NameOf(type)) return type;
  }
  return Fail(Code::kInvalid, "{} is not a page type; choose small, thp or hugetlb", Quoted(text));
}

Result<Order> ParseOrder(std::string_view text) {
  for (const Order order : {Order::kStrided, Order::kRandom}) {
    if (text == NameOf(order)) return order;
  }
  return Fail(Code::kInvalid, "{} is not an order; choose strided or random", Quoted(text));
}

}  // namespace

std::vector<uint64_t> Sizes::All() const {
  std::vector<uint64_t> sizes;
  for (uint64_t size = min; size != 0 && size <= max; size *= 2) sizes.push_back(size);
  return sizes;
}

Result<Request> ParseFlags(const Flags& flags) {
  Request request;
  if (!flags.range.empty()) request.ranges = TRY(ParseSizes(flags.range).About("--range"));
  if (!flags.stride.empty()) request.strides = TRY(ParseSizes(flags.stride).About("--stride"));
  if (!flags.device.empty()) request.device = TRY(ParseDevice(flags.device).About("--device"));
  if (!flags.order.empty()) request.order = TRY(ParseOrder(flags.order).About("--order"));
  if (!flags.page_type.empty()) {
    request.page_type = TRY(ParsePageType(flags.page_type).About("--page-type"));
  }
  if (!flags.memory_node.empty()) {
    request.memory_node = ParseIndex(flags.memory_node);
    if (!request.memory_node) {
      return Fail(Code::kInvalid, "--memory-node: {} is not a node's number",
                  Quoted(flags.memory_node));
    }
  }
  if (flags.repeat < 1 || flags.repeat > kMostRepeats) {
    return Fail(Code::kInvalid, "--repeat: {} is not from 1 to {}", flags.repeat, kMostRepeats);
  }
  request.repeat = flags.repeat;
  return request;
}

std::string NameOf(DeviceId device) {
  return fmt::format("{}:{}", device.kind == DeviceId::Kind::kCpu ? "cpu" : "gpu", device.index);
}

std::string_view NameOf(os::PageType type) {
  if (type == os::PageType::kSmall) return "small";
  return type == os::PageType::kTransparentHuge ? "thp" : "hugetlb";
}

std::string_view NameOf(Order order) { return order == Order::kStrided ? "strided" : "random"; }

}  // namespace weightd::probe
