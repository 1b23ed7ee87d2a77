#!/usr/bin/env bash
# Today's daemon after each release's, and beneath each release's client library. Arguments go to pytest.
set -euo pipefail
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

releases=(31a6b5b)

python_env
build release weightd weightctl weightd_holder
for release in "${releases[@]}"; do
  folder=$(cache_dir)/releases/$release
  if [[ ! -d $folder ]]; then
    git -C "$root" cat-file -e "$release" || die "git lacks the release $release; fetch its history"
    mkdir -p "$folder.new"
    git -C "$root" archive "$release" | tar -x -C "$folder.new"
    mv "$folder.new" "$folder"
  fi
  root=$folder build release weightd weightctl weightd_holder
  say "upgrading from $release"
  WEIGHTD_BUILD_DIR=$root/build/release WEIGHTD_RELEASED_BIN=$folder/build/release/bin \
    python -B -m pytest "$root/tests/upgrade" "$@"
done
