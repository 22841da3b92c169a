#!/bin/busybox sh
# The guest's init process. It switches to the host's root file system, runs one job and powers off.
# The kernel command line sets JOB to a host directory with two files:
#   keep     directories that must stay visible if they are under /tmp, one per line
#   command  arguments for env(1), each terminated by a NUL
set -e
trap 'poweroff -nf' EXIT

/bin/busybox mount -t proc proc /proc # the shell finds its other commands through /proc/self/exe
mount -t devtmpfs dev /dev
while read -r module; do
	insmod "/modules/$module.ko"
done </modules/order

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
cd /host
cp ".$JOB/keep" ".$JOB/command" /

mkdir /tmp
mount -t tmpfs tmp /tmp
while read -r directory; do
	case $directory in /tmp/*) mkdir -p "$directory" && mount --bind ".$directory" "$directory" ;; esac
done </keep
mount --move /tmp tmp
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 cgroup sys/fs/cgroup
mount -t devtmpfs dev dev
mkdir dev/shm dev/pts
mount -t tmpfs shm dev/shm
mount -t devpts pts dev/pts
ln -s /proc/self/fd dev/fd
ip link set lo up

for policy in sys/devices/system/cpu/cpufreq/policy*; do
	echo userspace >"$policy/scaling_governor"
	echo 3000000 >"$policy/scaling_setspeed"
done

# A plain chroot would forbid user namespaces, and setns would lead back to the initrd.
mount --move . /
{ xargs -0 -x -a /command chroot . /usr/bin/env </dev/null 2>&1 || echo FAIL; } >/dev/ttyS1
