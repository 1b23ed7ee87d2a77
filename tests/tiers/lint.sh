#!/usr/bin/env bash
# Format and static checks of C++, Python and shell, and that Windows compiles. Every warning is an error.
set -euo pipefail
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"
cd "$root"

need_packages clang-format-19 clang-tidy-19 git shellcheck "${windows_packages[@]}"
python_env
# clang-tidy needs the compile commands and the generated headers.
build release weightd_generated
build windows weightd_generated

# on_files PATHSPEC... -- COMMAND...: runs the command on the matching files, committed or not.
on_files() {
  local patterns=() files=() file
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  while IFS= read -r -d '' file; do
    if [[ -f $file ]]; then files+=("$file"); fi
  done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
  wait $! || die "lint needs a git checkout to find the project's files"
  ((${#files[@]} == 0)) || "${@:2}" "${files[@]}"
}

# An engine that includes our headers must need none of our dependencies. Comments may name them.
names_no_dependency() {
  ! grep -H -n -i -P '^(?:(?!//|/\*|^\s*\*).)*(boost|protobuf|protozero|grpc|absl)' "$@"
}

# Linking would take gRPC cross-built, which is half an hour. Parsing takes only its headers.
compiles_for_windows() {
  ninja -C build/windows -t commands weightd weightctl weightd_client |
    sed -n '\|/generated[^ ]*$|d; /grpc_reflection/d; s/ -MD -MT [^ ]* -MF [^ ]* -o [^ ]* -c / -fsyntax-only /p' |
    (cd build/windows && xargs -d '\n' -n 1 -P "$(job_count)" sh -c)
}

failed=()
check() {
  say "$1"
  on_files "${@:2}" || failed+=("$1")
}

cxx=('*.c' '*.cc' '*.h' '*.hpp')
check clang-format "${cxx[@]}" -- clang-format-19 --dry-run --Werror
check public-headers 'client/include/*.h' 'client/include/*.hpp' -- names_no_dependency
check shellcheck '*.sh' .ci/run cmake/windows/collect2 -- shellcheck --external-sources
check ruff-check '*.py' -- ruff check --quiet
check ruff-format '*.py' -- ruff format --quiet --diff
check mypy '*.py' ':!tests' -- mypy --strict
check mypy-tools 'tests/lint/*.py' 'tests/fuzz/*.py' 'tests/bench/*.py' 'deploy/demo/*.py' -- mypy --strict
say windows-syntax
compiles_for_windows || failed+=(windows-syntax)
check clang-tidy "${cxx[@]}" -- python tests/lint/tidy.py --build build/release \
  --build build/windows --cache "$(cache_dir)/tidy" --jobs "$(job_count)"

((${#failed[@]} == 0)) || die "these checks failed: ${failed[*]}"
say "lint is clean"
