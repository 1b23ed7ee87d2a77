#pragma once

#include <array>
#include <cmath>
#include <tuple>

namespace weightd::core {

// The evidence that a segment is worth keeping. Time here counts only while something, anywhere,
// is being faulted in or hinted at, so an idle host forgets nothing.
class Heat {
 public:
  static constexpr float kHalfLifeSeconds = 600;

  // `share` of the segment was faulted in, or hinted at.
  void Use(float share) {
    uses_ += share;
    occasions_ += 1;
  }
  // More of it came in on the same occasion.
  void UseMore(float share) { uses_ += share; }

  // What is left of any evidence after `seconds`.
  static float Fading(float seconds) { return std::exp2(-seconds / kHalfLifeSeconds); }

  // `watched_seconds` is the time for which a use would have been seen. A locked segment cannot
  // fault, so without hints none passes for it, and silence does not lower its rate.
  void Age(float fading, float watched_seconds) {
    uses_ *= fading;
    occasions_ *= fading;
    watched_ = watched_ * fading + watched_seconds;
  }

  // One use may be a scan passing through. Fading takes a little off two.
  bool Recurs() const { return occasions_ >= 1.75F; }

  // Nothing is known of a segment that has been locked ever since it was loaded.
  bool IsUntried() const { return watched_ == 0 && uses_ == 0; }
  float occasions() const { return occasions_; }
  float Rate() const { return uses_ / (watched_ + 1); }

  // The rate of use, raised by persistence. The rate alone would never let a new working set
  // displace a dead one that was once as busy. Each swap raises the bar for the next, so swaps
  // between equals grow exponentially rarer.
  float Score() const { return Rate() * (1 + uses_ / 16); }

  // All that there is to it, for saving.
  using Figures = std::array<float, 3>;
  Figures figures() const { return {uses_, occasions_, watched_}; }
  static Heat Of(const Figures& figures) {
    Heat heat;
    std::tie(heat.uses_, heat.occasions_, heat.watched_) = std::tuple_cat(figures);
    return heat;
  }

 private:
  float uses_ = 0;
  float occasions_ = 0;
  float watched_ = 0;
};

}  // namespace weightd::core
