#!/bin/bash
# Usage: run.sh CHECKS SUITE PACKAGES PACKAGE.deb [FILE...]
# Boots a guest of that Debian suite with PACKAGES, building it if need be, and runs CHECKS.sh in it
# with the files in /mnt. The guest has no network, and its disk is left unchanged.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
guest=$(readlink -m "$here/../../.deps/guests/$1")
"$here/make-image.sh" "$guest" "$2" "$3, $(dpkg-deb --field "$4" Depends)"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/files"
cp "$4" "$work/files/vrampool.deb"
cp "$here/$1.sh" "$work/files/checks.sh"
cp -rL "$here/common.sh" "${@:5}" "$work/files"
mke2fs -q -t ext4 -d "$work/files" "$work/files.ext4" 256M > /dev/null

kernel_options='root=/dev/vda rw console=ttyS0 apparmor=0 quiet panic=-1 systemd.show_status=no'
kernel_options+=' systemd.run="mount /dev/vdb /mnt" systemd.run=/mnt/checks.sh'
kernel_options+=' systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force'
timeout --foreground 1800 qemu-system-x86_64 -accel tcg -m 3G -nic none \
  -display none -serial stdio -no-reboot -snapshot \
  -kernel "$guest/vmlinuz" -initrd "$guest/initrd.img" -append "$kernel_options" \
  -drive "file=$guest/disk.ext4,format=raw,if=virtio" \
  -drive "file=$work/files.ext4,format=raw,if=virtio" < /dev/null | tee "$work/console"
grep -q '^All checks passed' "$work/console"
