#!/usr/bin/env bash
# Real torch, transformers and llama.cpp on shared weights. Arguments go to pytest.
set -euo pipefail
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

engines_env
build release

say "engine tests"
WEIGHTD_BUILD_DIR=$root/build/release \
  exec "$WEIGHTD_ENGINES_DIR/bin/python" -B -m pytest "$root/tests/engines" "$@"
