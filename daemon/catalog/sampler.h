#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "daemon/catalog/context.h"
#include "daemon/catalog/keeper.h"

namespace weightd::catalog {

// Learns heat, from clients' hints and by watching unlocked segments being faulted in. On the same
// rounds it sweeps the segments that are kept but could not be locked. It looks often only while
// it sees something change.
class Sampler {
 public:
  Sampler(Context& context, Keeper& keeper);

  void Hint(Version& version, std::span<const memory::Piece> pieces);

 private:
  struct Probe {
    std::shared_ptr<Version> version;
    size_t segment;
  };

  void Round();
  std::vector<Probe> NextProbes(size_t most);
  void Learn(std::span<const Probe> probes, std::span<const float> shares);
  void ReadAgain(const Version& version, size_t segment);
  void Age(float seconds);

  Context& context_;
  Keeper& keeper_;
  size_t next_ = 0;   // Among all segments of all versions.
  size_t swept_ = 0;  // Counts the sweep's touches, to take segments in turn.
  bool used_ = false;
  bool reading_ = false;
  Clock::time_point last_round_;
  Clock::time_point lively_until_;
};

}  // namespace weightd::catalog
