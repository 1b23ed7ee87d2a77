#!/usr/bin/env bash
# fetch_kernel.sh FOLDER: unpacks Debian's kernel there, unless it is there. Installs nothing.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../deploy/common.sh"

folder=$1
[[ ! -d $folder ]] || exit 0
[[ $(uname -m) == x86_64 ]] || die "the guest runs this host's programs, so it needs x86-64"

mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# Package lists of our own need no root, and cannot name a kernel that has since been withdrawn.
mkdir -p lists/partial cache
apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
  -o "APT::Sandbox::User=$(id -un)")
apt-get "${apt[@]}" update >&2
package=$(apt-cache "${apt[@]}" depends linux-image-amd64 | awk '$1 == "Depends:" { print $2 }')
[[ $package == linux-image-* ]] || die "apt knows no linux-image-amd64; this needs Debian's sources"

say "unpacking $package in $folder"
apt-get "${apt[@]}" download "$package" >&2
dpkg-deb --extract "$package"_*.deb kernel
release=${package#linux-image-}
depmod --basedir kernel "$release"

# An emulated CPU would take seconds of each boot to decompress the kernel.
image=kernel/boot/vmlinuz-$release
start=$(LC_ALL=C grep -a -b -o -m 1 -P '\xfd7zXZ\x00' "$image" | awk -F: 'NR == 1 { print $1 }')
xz --decompress --single-stream < <(tail -c "+$((start + 1))" "$image") >kernel/vmlinux

mv -T kernel "$folder"
