#include "common/os/platform.h"

#include "common/os/read_ahead.h"

namespace weightd::os {

const Platform& ThisPlatform() {
  static constexpr Platform kWindows{
      .name = "Windows",
      .has_memory_files = false,
      .overwrites_mapped_files = false,
      .moves_pages = false,
      .has_huge_file_pages = false,
      .prefetches_ranges = true,
      .ports_linger = false,
      .has_checkup = false,
      .sample_bytes = kBytesPerQuery,
      .why_residency_is_hidden =
          "Windows shows only the daemon's working set, and not its standby list",
      .to_see_residency = "",
      .to_lock_more = "run weightd as a service, or free some memory",
      .to_get_huge_copies =
          "run weightd as a service, or give its user the right \"Lock pages in memory\"",
      .to_enlarge_store = "enlarge the paging file",
      .to_start_daemon = "`sc.exe start weightd`",
      .to_read_log = "see the Application event log, under the source weightd",
  };
  return kWindows;
}

}  // namespace weightd::os
