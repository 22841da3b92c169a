#!/bin/bash
# mkimage.sh SERIES DIR: unpacks Debian's newest kernel of a series such as 6.12, without installing it,
# and writes vmlinux, initrd, pstates.aml and the DRM modules to DIR.
set -euo pipefail

series=$1 out=$(realpath -m "$2") script_directory=$(dirname "$(realpath "$0")")
modules=(virtio_pci 9pnet_virtio 9p overlay acpi-cpufreq cpufreq_userspace)

package=$(apt-cache search --names-only "^linux-image-${series/./\\.}\.[0-9]+(-[0-9]+|\+[a-z0-9+]+)?-amd64$" |
	cut -d' ' -f1 | sort -V | tail -n1)
if [[ -z $package ]]; then
	echo "apt offers no Debian kernel $series, so its guest tests cannot run; Debian 12 has it" >&2
	exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
dpkg-deb -x ./*.deb package
mkdir -p image root/{bin,dev,host,modules,proc,sys}

# QEMU starts the bare ELF through PVH, which saves emulating its decompression.
# The offsets are those of the x86 boot protocol.
vmlinuz=$(echo package/boot/vmlinuz-*)
read_field() { od -An -tu"$2" -j"$1" -N"$2" "$vmlinuz"; }
setup_sectors=$(read_field 0x1f1 1) payload_offset=$(read_field 0x248 4) payload_length=$(read_field 0x24c 4)
dd if="$vmlinuz" of=payload status=none bs=1M iflag=skip_bytes,count_bytes \
	skip=$(((setup_sectors + 1) * 512 + payload_offset)) count=$((payload_length - 4))
zstd -qd payload -o image/vmlinux # reads xz too

# add_module NAME adds a module to the load order after its dependencies. A built-in module has no file.
add_module() {
	local file ko=root/modules/$1.ko dependency
	file=$(find package -name "$1.ko" -o -name "$1.ko.xz")
	[[ -n $file && ! -e $ko ]] || return 0
	zstd -qdcf "$file" >"$ko"
	for dependency in $(grep -azoP '^depends=\K.*' "$ko" | tr ',\0' '  '); do
		add_module "$dependency"
	done
	echo "$1" >>root/modules/order
}
for module in "${modules[@]}"; do
	add_module "$module"
done

cp /bin/busybox root/bin/
install "$script_directory/init.sh" root/init
(cd root && find . | busybox cpio -o -H newc -R 0:0) >image/initrd
# Tests load these themselves. The bochs driver has real TTM buffers, in system memory and in VRAM.
rm root/modules/*
add_module bochs
mv root/modules image/drm
iasl -p image/pstates "$script_directory/pstates.asl" >/dev/null
rm -rf "$out"
mkdir -p "$(dirname "$out")"
mv image "$out"
echo "unpacked $package"
