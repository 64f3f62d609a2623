#!/bin/bash
# Usage: make-image.sh FOLDER SUITE DEPENDS
# Leaves in FOLDER a Debian that boots with systemd and has what DEPENDS asks for: disk.ext4,
# vmlinuz and initrd.img. It needs root. DEBIAN_MIRROR chooses the mirror.
set -euo pipefail
folder=$1
root=$folder/root
wanted="systemd-sysv, udev, dbus, linux-image-cloud-amd64, $3"
[[ $(cat "$folder/contents" 2> /dev/null) != "$wanted" ]] || exit 0

echo "Building a guest in $folder. See the file log there."
rm -rf --one-file-system "$folder"
mkdir -p "$folder"
debootstrap --variant=minbase "$2" "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} > "$folder/log"
DEBIAN_FRONTEND=noninteractive chroot "$root" \
  apt-get satisfy -y --no-install-recommends "$wanted" >> "$folder/log" 2>&1
cp -L "$root/vmlinuz" "$root/initrd.img" "$folder"
mke2fs -q -t ext4 -d "$root" "$folder/disk.ext4" 4G >> "$folder/log"
rm -rf --one-file-system "$root"
echo "$wanted" > "$folder/contents"
