#!/usr/bin/env bash
# Cross-builds weightd for Windows, packs it as a zip, and prints that file's path.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

need_packages zip
build_windows weightd weightctl weightd_client

version=$(sed -n 's/^project(weightd VERSION \([0-9.]*\).*/\1/p' "$root/CMakeLists.txt")
name=weightd-$version-windows-x64
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

install -D -t "$stage/$name" "$root"/build/windows/bin/{weightd.exe,weightctl.exe,weightd.dll}
install -D -m 644 -t "$stage/$name/lib" "$root/build/windows/client/weightd.lib"
install -D -m 644 -t "$stage/$name/include/weightd" "$root"/client/include/weightd/*
install -D -m 644 -t "$stage/$name/proto/weightd/v1" "$root"/proto/weightd/v1/*
install -D -m 644 -t "$stage/$name/docs" "$root"/docs/*.md
install -D -m 644 -t "$stage/$name/docs/reference" "$root"/docs/reference/*.md
copy_notices "$stage/$name/third-party" lib{absl,grpc,protobuf,spdlog,tomlplusplus,xxhash}-dev \
  libz-mingw-w64-dev mingw-w64-common

(cd "$stage" && zip -q -r -X "$name.zip" "$name")
mv "$stage/$name.zip" "$root/build"
echo "$root/build/$name.zip"
