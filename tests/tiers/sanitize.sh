#!/usr/bin/env bash
# Unit and end-to-end tests under ASan with UBSan, then TSan. Takes asan, tsan, or unit for less.
set -euo pipefail
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

# GCC 12's sanitizers can crash at start where the kernel randomises addresses by 32 bits.
if (((0x$(</proc/self/personality) & 0x40000) == 0)); then
  if setarch -R true 2>/dev/null; then exec setarch -R bash "${BASH_SOURCE[0]}" "$@"; fi
  say "cannot turn address randomisation off, so a sanitized program may fail to start"
fi

# Reports go to files, so one counts even if its process was expected to fail or to be killed.
reports=$(mktemp -d)
chmod 1777 "$reports" # Some tests run programs as another user.
finish() {
  local status=$?
  if [[ -n $(ls -A "$reports") ]]; then
    tail -v -n +1 "$reports"/* >&2
    status=1
  fi
  rm -rf "$reports"
  exit "$status"
}
trap finish EXIT

export WEIGHTD_TEST_TIMEOUT=${WEIGHTD_TEST_TIMEOUT:-180}
export ASAN_OPTIONS=log_path=$reports/asan:detect_stack_use_after_return=1
export UBSAN_OPTIONS=log_path=$reports/ubsan:print_stacktrace=1
export TSAN_OPTIONS=log_path=$reports/tsan:second_deadlock_stack=1

# Where the daemon's threads meet. Parsers and printing give TSan nothing to find.
threaded=(test_{attach_socket,builds,changing_sources,eviction,grpc,keeping,leases,lifecycle}.py
  test_{configured,loading,mishaps,overwrites,prefetch,publish,residency,restart,tcp,variants}.py)
# Under TSan, protobuf's headers lay maps out unlike Debian's library, so printing one crashes.
prints_a_map=test_every_kind_of_tensor_and_long_metadata
# TSan itself reads megabytes of /proc for each race that it suppresses.
counts_reads=test_no_weights_are_read_again

if [[ $* == unit ]]; then
  build asan unit_tests
  unit_tests asan
  exit
fi

(($#)) || set -- asan tsan
for preset; do
  [[ $preset == [at]san ]] || die "'$preset' is none of asan, tsan and unit"
  build "$preset"
  if [[ $preset == asan ]]; then
    unit_tests asan
    e2e_tests asan -m "not hub" --ignore="$root"/tests/e2e/test_{demo,install,run}.py
  else
    unit_tests tsan --exclude-regex '^(Gguf|Safetensors|Sbs|Torch)'
    TSAN_OPTIONS=$TSAN_OPTIONS:suppressions=$root/tests/tsan.supp \
      e2e_tests tsan -m "not hub" -o "python_files=${threaded[*]}" \
      -k "not $prints_a_map and not $counts_reads"
  fi
done
