#!/usr/bin/env bash
# Unit and end-to-end tests of the release build. Arguments go to pytest.
set -euo pipefail
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

build release
unit_tests release
e2e_tests release "$@"
