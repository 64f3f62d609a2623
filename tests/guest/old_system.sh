#!/bin/bash
# The package on Debian 11, whose glibc 2.31 and systemd 247 are older than Ubuntu 22.04's.
# shellcheck source=tests/guest/common.sh
source /mnt/common.sh || exit

check "It installs on $(getconf GNU_LIBC_VERSION), and starts"
dpkg --install /mnt/vrampool.deb > install.log 2>&1
printf 'backend = "host"\ncapacity = "512m"\n' >> $config
systemctl restart vrampoold
for library in /usr/lib/*/libvrampool*.so*; do fails says 'not found|undefined' ldd -r "$library"; done

check "An ordinary user runs a job, and the history has it"
useradd trainer
as trainer vrampool doctor
printf 'a 1 3000000 0\na 2 70000 0\nf 1\ns\n' > small.trace
as trainer vrampool run --job short -- vrampool replay --verify small.trace
eventually says '^[0-9]+.* short ' vrampool history

# This kernel tells only a parent how a process has ended, and this parent is slow to ask.
check "A command's status is on record"
as trainer bash -c 'vrampool run --job failing -- sh -c "exit 3" & exec sleep 60' &
eventually says 'failing.*failed \(status 3\)' vrampool history

check "A named segment outlasts a restart"
head -c 5M /dev/urandom > table
vrampool segment put table table
systemctl restart vrampoold
vrampool segment get table copy
cmp table copy

check "top draws"
says 'Host memory' script -qec 'TERM=xterm timeout --foreground 5 vrampool top' /dev/null

echo "All checks passed."
