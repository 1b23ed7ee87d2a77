// What the flags of `weightctl probe` ask for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/numa_policy.h"
#include "common/base/result.h"
#include "common/os/anonymous_memory.h"

namespace weightd::probe {

enum class Order : uint8_t { kStrided, kRandom };

// Every power of two from `min` to `max`.
struct Sizes {
  uint64_t min = 0;
  uint64_t max = 0;

  std::vector<uint64_t> All() const;
  bool operator==(const Sizes&) const = default;
};

struct DeviceId {
  enum class Kind : uint8_t { kCpu, kGpu };

  Kind kind = Kind::kCpu;
  uint32_t index = 0;  // For CPUs, a NUMA node.

  bool operator==(const DeviceId&) const = default;
};

// What is absent is left to the plan.
struct Request {
  std::optional<Sizes> ranges;
  Sizes strides{64, 64};
  std::optional<DeviceId> device;
  std::optional<NodeId> memory_node;
  std::optional<os::PageType> page_type;
  Order order = Order::kRandom;
  uint32_t repeat = 0;
};

// As they were typed; empty if they were not.
struct Flags {
  std::string range;
  std::string stride;
  std::string device;
  std::string memory_node;
  std::string page_type;
  std::string order;
  int32_t repeat = 5;
};

Result<Request> ParseFlags(const Flags& flags);

// The words that the flags take.
std::string NameOf(DeviceId device);
std::string_view NameOf(os::PageType type);
std::string_view NameOf(Order order);

}  // namespace weightd::probe
