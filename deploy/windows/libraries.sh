#!/usr/bin/env bash
# Cross-builds the libraries that weightd needs on Windows from Debian's sources, once.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need_packages "${build_packages[@]}" "${windows_packages[@]}" dpkg-dev googletest libz-mingw-w64-dev

prefix=$WEIGHTD_WINDOWS_PREFIX
work=$prefix/../work
mkdir -p "$prefix"/{built,include,lib} "$work"

# apt with the host's repositories as sources, and lists of its own, so that the host's stay as they are.
source_apt() {
  apt-get -qq -o "Dir::Etc::SourceList=$work/apt/sources.list" -o "Dir::State::Lists=$work/apt/lists" \
    -o Dir::Etc::SourceParts=- -o "Dir::Cache=$work/apt" -o "APT::Sandbox::User=$(id -un)" "$@"
}

# fetch PACKAGE: unpacks the Debian source of an installed package as ./source.
fetch() {
  if [[ ! -d $work/apt/lists ]]; then
    mkdir -p "$work/apt/lists/partial"
    # shellcheck disable=SC2016 # These are apt's variables.
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' |
      sort -u >"$work/apt/sources.list"
    source_apt update
  fi
  source_apt source --download-only "$1"
  dpkg-source --no-check -x ./*.dsc source
}

# configure SOURCE [CMAKE ARGUMENT...]. -O1: none of this is on the path of a weight.
configure() {
  cmake -S "$1" -B build -G Ninja --toolchain "$root/cmake/windows/mingw.cmake" \
    -DWEIGHTD_WINDOWS_PREFIX="$prefix" -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_{C,CXX}_FLAGS_RELEASE='-O1 -DNDEBUG -w -Wa,-mbig-obj' -DCMAKE_CXX_STANDARD=17 \
    -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF "${@:2}"
}

compile() { cmake --build build --parallel "$(job_count)" --target "$@"; }

build_abseil() {
  fetch libabsl-dev && configure source -DABSL_PROPAGATE_CXX_STD=ON && compile install
}

build_protobuf() {
  fetch libprotobuf-dev &&
    configure source -Dprotobuf_{BUILD_TESTS,BUILD_PROTOC_BINARIES,WITH_ZLIB}=OFF && compile install
}

# Its install rules want every variant, so the archives are copied.
build_grpc() {
  fetch libgrpc-dev &&
    mkdir -p source/third_party/{envoy-api,googleapis,opencensus-proto/src,xds} &&
    configure source -DgRPC_{ABSL,PROTOBUF,ZLIB}_PROVIDER=package -DgRPC_{SSL,CARES,RE2}_PROVIDER=none \
      -DgRPC_PROTOBUF_PACKAGE_TYPE=CONFIG -DgRPC_{BUILD_CODEGEN,INSTALL}=OFF \
      -DCMAKE_{C,CXX}_FLAGS=-DGRPC_ARES=0 &&
    compile grpc++_unsecure &&
    cp build/lib{grpc++_unsecure,grpc_unsecure,gpr,upb,address_sorting}.a "$prefix/lib" &&
    mkdir -p "$prefix/src/grpc" &&
    (cd source && cp --parents src/cpp/ext/proto_server_reflection* \
      src/proto/grpc/reflection/v1alpha/reflection.proto "$prefix/src/grpc")
}

build_fmt() { fetch libfmt-dev && configure source -DFMT_{DOC,TEST}=OFF && compile install; }

build_spdlog() {
  fetch libspdlog-dev &&
    configure source -DSPDLOG_FMT_EXTERNAL=ON -DSPDLOG_BUILD_EXAMPLE=OFF && compile install
}

build_googletest() { configure /usr/src/googletest && compile install; }

for library in fmt spdlog googletest abseil protobuf grpc; do
  # It is built again when its recipe changes.
  recipe=$(declare -f configure "build_$library")
  [[ $(cat "$prefix/built/$library" 2>/dev/null) == "$recipe" ]] && continue
  say "cross-building $library"
  rm -rf "${work:?}/$library"
  mkdir "$work/$library"
  if ! (cd "$work/$library" && "build_$library") >"$work/$library.log" 2>&1; then
    tail -n 30 "$work/$library.log" >&2
    die "cannot build $library for Windows; all that was printed is in $work/$library.log"
  fi
  rm -rf "${work:?}/$library"
  printf '%s\n' "$recipe" >"$prefix/built/$library"
done
rm -rf "$work"
