#!/bin/bash
# Usage: unpack-debian.sh PREFIX SUITE [PACKAGE...] [-- PACKAGE...]
#
# Unpacks packages of a Debian suite into PREFIX/{bin,lib,include}, and installs nothing. Packages before "--" are
# unpacked with their dependencies, glibc included; those after it, without. PREFIX/versions lists the packages, and
# is written last. The mirror is taken from the host's apt sources; the host's package lists are not needed.
set -euo pipefail

prefix=$(realpath -m "$1") suite=$2
shift 2
roots=()
while (($#)) && [[ $1 != -- ]]; do
	roots+=("$1")
	shift
done
standalone=("${@:2}")

# Debian's cloud images name a mirror list, mirror+file:/etc/apt/mirrors/debian.list.
# shellcheck disable=SC2016 # apt expands $(REPO_URI)
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Created-By: Packages' 'Component: main' |
	awk '/\/debian(\.list)?\/$/ && !found++')
[[ $mirror ]] || {
	echo "cannot unpack ${roots[*]}: the apt sources name no Debian mirror" >&2
	exit 1
}

work=$prefix.partial
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,cache/archives/partial,debs,root/usr/{bin,include}}
: >"$work/status"
# experimental is an overlay on sid.
printf "deb $mirror %s main\n" sid "$suite" | sort -u >"$work/sources.list"
export APT_CONFIG=$work/apt.conf
cat >"$APT_CONFIG" <<CONFIG
Dir::State::Lists "$work/lists";
Dir::State::status "$work/status";
Dir::Cache "$work/cache";
Dir::Etc::SourceList "$work/sources.list";
Dir::Etc::SourceParts "/dev/null";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
APT::Default-Release "$suite";
APT::Sandbox::User "$(id -un)";
CONFIG
apt-get -qq --error-on=any update

closure=$(apt-get --simulate --no-install-recommends install "${roots[@]}" | awk '$1 == "Inst" && $2 !~ /gconv|clang-common/ { print $2 }')
mapfile -t packages < <(printf %s "$closure")
cd "$work/debs"
apt-get -qq download "${packages[@]}" "${standalone[@]}"
for deb in *.deb; do
	# rocBLAS's kernel files take 3 GB, and only a matrix multiplication loads them.
	dpkg-deb --fsys-tarfile "$deb" | tar --extract --directory "$work/root" --exclude './usr/lib/*/rocblas' --exclude ./usr/share
	dpkg-deb --show "$deb" >>"$work/versions"
done

rm -rf "$prefix"
mkdir -p "$prefix"
# libLLVM's RUNPATH is $ORIGIN/../lib, so the directory must be named lib.
mv "$work/root/usr/lib/x86_64-linux-gnu" "$prefix/lib"
mv "$work/root/usr/"{bin,include} "$prefix"
find "$work/root/usr/lib" -maxdepth 1 -name 'python3.*' -exec mv -t "$prefix/lib" {} + # Python's standard library
find "$prefix" -xtype l -delete
mv "$work/versions" "$prefix"
