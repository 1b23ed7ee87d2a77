#pragma once

#include <cmath>

namespace weightd::catalog {

// The evidence that a segment is worth keeping. Time here counts only while something, anywhere,
// is being faulted in or hinted at, so an idle host forgets nothing.
class Heat {
 public:
  static constexpr float kHalfLifeSeconds = 600;

  // `share` of the segment was faulted in, or hinted at.
  void Use(float share) { uses_ += share; }

  // What is left of any evidence after `seconds`.
  static float Fading(float seconds) { return std::exp2(-seconds / kHalfLifeSeconds); }

  // `watched_seconds` is the time for which a use would have been seen. A locked segment cannot
  // fault, so without hints none passes for it, and silence does not lower its rate.
  void Age(float fading, float watched_seconds) {
    uses_ = uses_ * fading;
    watched_ = watched_ * fading + watched_seconds;
  }

  // One use may be a scan passing through. Sampling and fading both take a little off two.
  bool Recurs() const { return uses_ >= 1.75F; }

  // The rate of use, raised by persistence. The rate alone would never let a new working set
  // displace a dead one that was once as busy. Each swap raises the bar for the next, so swaps
  // between equals grow exponentially rarer.
  float Score() const { return uses_ / (watched_ + 1) * (1 + uses_ / 16); }

 private:
  float uses_ = 0;
  float watched_ = 0;
};

}  // namespace weightd::catalog
