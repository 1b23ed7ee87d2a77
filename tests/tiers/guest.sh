#!/usr/bin/env bash
# Residency under real memory pressure, and NUMA placement, in a QEMU guest. Arguments go to pytest.
set -euo pipefail
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need_packages busybox-static cpio e2fsprogs kmod qemu-system-x86 xz-utils
python_env
build release weightd weightctl weightd_witness weightd_workload

export WEIGHTD_GUEST_CACHE PATH=$PATH:/usr/sbin
WEIGHTD_GUEST_CACHE=$(cache_dir)/guest
bash "$root/tests/guest/boot/fetch_kernel.sh" "$WEIGHTD_GUEST_CACHE/kernel"

say "guest tests"
WEIGHTD_BUILD_DIR=$root/build/release PYTHONPATH=$root/deploy \
  exec python -B -m pytest -v "$root/tests/guest" "$@"
