#!/usr/bin/env bash
# Runs test tiers: the scripts in tests/tiers, each of which says what it does on its second line.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

usage() {
  echo "usage: tests/run.sh [TIER...] [ARGUMENTS FOR THE LAST TIER]"
  echo
  for script in tests/tiers/*.sh; do
    printf '  %-10s %s\n' "$(basename "$script" .sh)" "$(sed -n '2s/^# //p' "$script")"
  done
}

is_tier() { [[ -f tests/tiers/${1-}.sh ]]; }

(($#)) || set -- default
if [[ $1 == -h || $1 == --help ]]; then
  usage
  exit
elif ! is_tier "$1"; then
  echo "there is no tier named '$1'" >&2
  usage >&2
  exit 2
fi

while is_tier "${2-}"; do
  bash "tests/tiers/$1.sh"
  shift
done
exec bash "tests/tiers/$1.sh" "${@:2}"
