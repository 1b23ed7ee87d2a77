#!/usr/bin/env bash
# Shows what four processes pay for one model, with weightd and without.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
  cat <<'END'
usage: deploy/demo.sh [SOURCE]

Installs the Debian packages that it lacks, builds weightd and starts a private daemon. Loads
SOURCE, which is anything that `weightctl load` takes, or else a generated model of up to 1 GiB.
Compares four attached processes with plain mmap and with private copies, and cleans up.
END
}

if [[ ${1-} == -h || ${1-} == --help ]]; then
  usage
  exit
elif (($# > 1)) || [[ ${1-} == -* ]]; then
  usage >&2
  exit 2
fi

need_packages python3
build release weightd weightctl weightd_worker
PYTHONPATH=$root/deploy exec python3 -B -P -m demo \
  --bin-dir "$root/build/release/bin" --scratch-dir "$(cache_dir)" "$@"
