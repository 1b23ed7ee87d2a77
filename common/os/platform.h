// Where the platforms differ in what they can do, and not merely in how. docs/windows.md lists what
// each of these means for a user.
#pragma once

#include <cstdint>
#include <string_view>

namespace weightd::os {

struct Platform {
  std::string_view name;

  // Copies are files in the store: they have paths, and a later daemon can adopt them.
  bool has_memory_files;
  // A file can be written to while it is mapped.
  bool overwrites_mapped_files;
  // A page can change its node, and each part of a file can be given a node of its own.
  bool moves_pages;
  // A mapped file can be on huge pages.
  bool has_huge_file_pages;
  // Faults read too little at a time, so Mapping::Populate asks for whole ranges ahead of them.
  bool prefetches_ranges;
  // A port stays taken by connections that have ended, unless its listener says otherwise. Where
  // that is not so, the same option would let another process share the port.
  bool ports_linger;
  // It has the settings of checkup.h.
  bool has_checkup;
  // Where residency has to be sampled, how much one page stands for.
  uint64_t sample_bytes;

  // For messages.
  std::string_view why_residency_is_hidden;
  std::string_view to_see_residency;
  std::string_view to_lock_more;
  std::string_view to_get_huge_copies;
  std::string_view to_enlarge_store;
  std::string_view to_start_daemon;
  std::string_view to_read_log;
};

const Platform& ThisPlatform();

}  // namespace weightd::os
