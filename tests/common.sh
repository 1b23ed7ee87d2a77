# shellcheck shell=bash
# What the tiers share, on top of deploy/common.sh.

# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/common.sh"

# Debian has no grpcurl, so it comes from conda-forge where there is a client for that.
grpcurl_env() {
  local prefix
  prefix=$(cache_dir)/grpcurl
  export PATH=$PATH:$prefix/bin
  if command -v grpcurl >/dev/null; then return; fi
  if command -v micromamba >/dev/null; then
    say "installing grpcurl in $prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge grpcurl=1.9.3 >&2
  else
    say "neither grpcurl nor micromamba is on PATH, so the tests that use grpcurl are skipped"
  fi
}

# Debian's promtool shares a package with the Prometheus service, so it is unpacked, not installed.
promtool_env() {
  local prefix
  prefix=$(cache_dir)/promtool
  export PATH=$PATH:$prefix/usr/bin
  if command -v promtool >/dev/null; then return; fi
  say "unpacking promtool in $prefix"
  mkdir -p "$prefix"
  (
    # It moves into place last, so an interrupted download is tried again.
    scratch=$(mktemp -d "$prefix/download.XXXXXX") && trap 'rm -rf "$scratch"' EXIT &&
      cd "$scratch" && apt-get download -qq prometheus >&2 &&
      dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/promtool && mv usr "$prefix"
  ) || say "apt gave no promtool and none is on PATH, so the tests that use it are skipped"
}

# Installs what tests/engines lists, and names its folder in WEIGHTD_ENGINES_DIR. The folder stays
# off PATH, where its programs would hide the system's.
engines_env() {
  local prefix wanted=$root/tests/engines/environment.txt
  prefix=$(cache_dir)/engines
  # The copy is made last, so an interrupted installation is tried again.
  if ! cmp -s "$wanted" "$prefix/environment.txt"; then
    command -v micromamba >/dev/null ||
      die "torch, transformers and llama.cpp come from conda-forge, but micromamba is not on PATH;" \
        "install it (https://mamba.readthedocs.io) and run this again"
    say "installing torch, transformers and llama.cpp in $prefix"
    rm -rf "$prefix"
    { micromamba create --yes --quiet --prefix "$prefix" --override-channels \
      --channel conda-forge --file "$wanted" >&2 &&
      cp "$wanted" "$prefix/environment.txt"; } || die "cannot install $wanted"
  fi
  CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_INCLUDE=$root/tests/engines/only_libllama.cmake" \
    CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) pip_install "$prefix" "$root/tests/engines/requirements.txt"
  export WEIGHTD_ENGINES_DIR=$prefix
}

# unit_tests PRESET [CTEST ARGUMENT...]
unit_tests() {
  say "unit tests ($1)"
  ctest --test-dir "$root/build/$1" --parallel "$(job_count)" --timeout 300 --no-tests=error \
    --output-on-failure --progress "${@:2}"
}

# e2e_tests PRESET [PYTEST ARGUMENT...]
e2e_tests() {
  python_env
  grpcurl_env
  promtool_env
  need_packages bindfs fish fuse3 groff-base openssl zsh
  local workers=$((2 * $(job_count))) # Half of a test's time goes in waiting.
  say "end-to-end tests ($1)"
  WEIGHTD_BUILD_DIR=$root/build/$1 python -B -m pytest "$root/tests/e2e" \
    --numprocesses "$((workers < 8 ? workers : 8))" --dist worksteal "${@:2}"
}

steps=()
failed_steps=0

# step COMMAND...: runs it, and keeps its time and its outcome for sum_up.
step() {
  local start=$SECONDS outcome=passed
  "$@" || { outcome=FAILED && ((++failed_steps)); }
  steps+=("$(printf '%5d s  %s  %s' $((SECONDS - start)) "$outcome" "$*")")
}

sum_up() {
  printf '%s\n' "" "${steps[@]}" "$(printf '%5d s  in all' "$SECONDS")"
  ((failed_steps == 0))
}
