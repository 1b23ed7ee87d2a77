#!/usr/bin/env bash
# Memory pressure, NUMA placement, and the package under systemd, in QEMU. Arguments go to pytest.
set -euo pipefail
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need_packages busybox-static cpio e2fsprogs kmod qemu-system-x86 systemd xz-utils
python_env
build release weightd weightctl weightd_witness weightd_workload weightd_uploads cuda_double

export WEIGHTD_GUEST_CACHE WEIGHTD_PACKAGE PATH=$PATH:/usr/sbin
WEIGHTD_PACKAGE=$(bash "$root/deploy/package.sh")
WEIGHTD_GUEST_CACHE=$(cache_dir)/guest
bash "$root/tests/guest/boot/fetch_kernel.sh" "$WEIGHTD_GUEST_CACHE/kernel"

say "guest tests"
WEIGHTD_BUILD_DIR=$root/build/release exec python -B -m pytest -v "$root/tests/guest" "$@"
