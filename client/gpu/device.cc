#include "client/gpu/device.h"

#include <array>

#include "common/base/text.h"

namespace weightd::gpu {

Result<Card> FindCard(const Cuda& cuda, uint32_t ordinal) {
  int count = 0;
  TRY(cuda.count_devices(&count));
  if (ordinal >= static_cast<uint32_t>(count)) {
    return Fail(Code::kInvalid,
                "there is no GPU {}: the driver shows {}, counted from 0; see CUDA_VISIBLE_DEVICES",
                ordinal, count);
  }
  Card card;
  TRY(cuda.get_device(&card.device, static_cast<int>(ordinal)));
  std::array<char, 256> text{};
  TRY(cuda.get_name(text.data(), text.size() - 1, card.device));
  card.name = Printable(text.data());
  TRY(cuda.get_pci_address(text.data(), text.size() - 1, card.device));
  card.pci_address = text.data();
  card.node = os::NodeOfPciDevice(card.pci_address);
  return card;
}

int AttributeOf(const Cuda& cuda, Device device, int attribute) {
  int value = 0;
  return cuda.get_attribute(&value, attribute, device).ok() ? value : 0;
}

Result<unsigned> ReadOnlyRegistration(const Cuda& cuda, Device device) {
  if (AttributeOf(cuda, device, kCanPinReadOnly) != 0) return kRegisterPortable | kRegisterReadOnly;
  if (AttributeOf(cuda, device, kUsesHostPageTables) != 0) return kRegisterPortable;
  return Fail(Code::kUnsupported, "the driver cannot register read-only memory for this GPU");
}

bool LeavesPagesClean(const Cuda& cuda) {
  constexpr uint64_t kFirstBranch = 570;
  constexpr int kItsCuda = 12'080;
  if (int version = 0; !cuda.get_version(&version).ok() || version < kItsCuda) return false;
  return os::NvidiaModuleBranch().value_or(kFirstBranch) >= kFirstBranch;
}

std::vector<uint32_t> CpusNear(const os::Topology& topology, NodeId node) {
  std::vector<uint32_t> cpus;
  uint32_t least = UINT32_MAX;
  for (const os::Node& each : topology.nodes) {
    const auto distance = each.distances.find(node);
    if (each.cpus.empty() || distance == each.distances.end() || distance->second >= least)
      continue;
    least = distance->second;
    cpus = each.cpus;
  }
  return cpus;
}

}  // namespace weightd::gpu
