#pragma once

#include "daemon/residency/prefetcher.h"
#include "daemon/residency/segment_locker.h"

namespace weightd::core {

// Learns heat by watching unlocked segments being faulted in. On the same rounds it sweeps those
// that are kept but could not be locked. It looks often only while it sees something change.
Async<> SampleHeat(Task& task, Inventory& inventory, const SegmentLocker& locker,
                   Prefetcher& prefetcher);

}  // namespace weightd::core
