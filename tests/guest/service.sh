#!/bin/bash
# An administrator's day with the package, under a real systemd. run.sh runs it in the guest.
# shellcheck source=tests/guest/common.sh
source /mnt/common.sh || exit

scrape() { curl -sf http://127.0.0.1:9477/metrics; }
logged() { says "$2" journalctl -u vrampoold -p "$1..$1"; }
stored() { [[ $(property NFileDescriptorStore) =~ ^$1$ ]]; }
replaced() { [[ $(property MainPID) != "$1" && $(property SubState) == running ]]; }

# These give a command to the running tests/support/test_client.
exchange() {
  echo "$*" >&"${client[1]}"
  read -r -t 120 status answer <&"${client[0]}"
}
ask() { exchange "$@" && [[ $status == 0 ]] || ! echo "$*: $answer"; }
refused() { exchange "${@:2}" && [[ $status != 0 && $answer == *"$1"* ]] || ! echo "$*: $answer"; }

nvidia_smi() { install /dev/stdin /usr/bin/nvidia-smi <<< "#!/bin/sh"$'\n'"$1"; }

check "With no GPU and an nvidia-smi that hangs, it installs, and the daemon says what is missing"
nvidia_smi 'rm /usr/bin/nvidia-smi; trap "" TERM; exec sleep 1000'
timeout 300 dpkg --install /mnt/vrampool.deb > install.log 2>&1
says "result 'timeout'" journalctl -u vrampoold-devices
logged err "NVIDIA driver"
systemctl is-enabled vrampoold.service vrampoold.socket
silent systemd-analyze verify vrampoold.service vrampoold.socket
for page in vrampool vrampoold vrampoold.toml; do says "$page - " man "$page"; done

check "A driver that is installed later gets its device nodes"
nvidia_smi 'touch /run/nodes-made'
eventually test -e /run/nodes-made
eventually systemctl --quiet is-active vrampoold-devices

check "It starts on the host backend, as its own user and confined"
printf 'backend = "host"\ncapacity = "512m"\n' >> $config
systemctl restart vrampoold
[[ $(stat -c %U "/proc/$(property MainPID)") == vrampool ]]
systemd-analyze security --threshold=30 --no-pager vrampoold.service | tail -n 1

check "An ordinary user runs a job, and a scrape shows it"
useradd trainer
as trainer vrampool doctor
printf 'a 1 3000000 0\na 2 70000 0\nf 1\ns\n' > small.trace
as trainer vrampool run --job short --gpus 1 -- vrampool replay --verify small.trace
preload=$(echo /usr/lib/*/libvrampool-preload.so)
says libvrampool-preload env LD_PRELOAD="$preload" cat /proc/self/maps
[[ -f ${preload/preload/counter} ]]
coproc client { as trainer env VRAMPOOL_JOB=steady /mnt/test_client; }
ask connect
ask malloc $((64 << 20)) 0
says '^vrampool_job_live_bytes\{user="trainer",job_name="steady",.*\} 67108864$' scrape

check "A reload applies a new policy, and a bad file fails it and keeps the policy"
pid=$(property MainPID)
printf '[each_user]\nlimit = "200m"\n' >> $config
cp $config good.toml
systemctl reload vrampoold
eventually logged info '[Rr]eload'
refused "200.0 MiB" malloc $((300 << 20)) 0
echo 'limit = = 3' >> $config
fails systemctl reload vrampoold
eventually logged err "vrampoold.toml"
refused "200.0 MiB" malloc $((300 << 20)) 0
[[ $(property MainPID) == "$pid" ]]
cp good.toml $config

# Nobody has it open, so only systemd's descriptor store can keep it.
check "A named segment is put in the pool"
head -c $((20 << 20)) /dev/urandom > table
as trainer vrampool segment put table table
eventually stored '[1-9][0-9]*'
segment_is_whole() {
  as trainer vrampool segment get table - | cmp table
  says '^vrampool_segment_held_bytes\{user="trainer",segment="table",.*\} 20971520$' scrape
}
segment_is_whole

# survives COMMAND...: it must end the daemon, and the job must not notice.
survives() {
  pid=$(property MainPID)
  "$@"
  eventually replaced "$pid"
  ask malloc $((8 << 20)) 0
  ask check
  ask held 0
  eventually says "^vrampool_device_held_bytes.* $answer\$" scrape
}

check "The job and the segment keep their memory through a restart"
survives systemctl restart vrampoold
segment_is_whole

check "And through a state folder that is emptied, and then one that is removed"
rm -r /run/vrampoold/*
eventually logged warning "written again"
survives systemctl restart vrampoold
segment_is_whole
as trainer vrampool segment rm table
rm -r /run/vrampoold
eventually says '"health": ?"degraded"' vrampool status --json
survives systemctl restart vrampoold
says '"health": ?"ok"' vrampool status --json
as trainer vrampool segment put table table

check "And through SIGKILL"
survives systemctl kill --signal KILL vrampoold
segment_is_whole

check "The history has outlasted all that, and shows its owner the command"
says 'short +trainer .* succeeded .*small.trace' as trainer vrampool history
says '^700$' stat -c %a /var/lib/vrampoold
test -r /usr/share/bash-completion/completions/vrampool

check "The job and the segment last through a stuck daemon, which the watchdog ends"
survives systemctl kill --signal STOP vrampoold
says "Watchdog timeout" journalctl -u vrampoold
segment_is_whole

check "And through a restart with a bad config, once that is mended"
# restart_with_a_typo VERB SECONDS: that long after, the file is mended, and `systemctl VERB` is run.
restart_with_a_typo() {
  echo 'limit = = 3' >> $config
  fails systemctl restart vrampoold
  eventually says '^Not serving.*vrampoold.toml' property StatusText
  pid=$(property MainPID)
  # More clients than the socket's trigger limit, and the job knocks all the while.
  for _ in {1..25}; do says "cannot start with its config" as trainer vrampool status; done
  sleep "$2"
  [[ $(property MainPID) == "$pid" ]]
  systemctl --quiet is-active vrampoold.socket
  cp good.toml $config
  systemctl "$1" vrampoold
}
# Longer than the watchdog's time.
survives restart_with_a_typo restart 35
segment_is_whole
survives restart_with_a_typo reload 0
segment_is_whole

check "And through an upgrade, which keeps the config"
survives dpkg --install /mnt/vrampool.deb
cmp good.toml $config
segment_is_whole

# There is no driver here, so the cuda backend fails as it does with a mismatched one.
check "An upgrade leaves the daemon running if the new one could not start"
pid=$(property MainPID)
sed -i 's/^backend = "host"/backend = "cuda"/' $config
says "NVIDIA driver.*old one goes on running" \
  eval "dpkg --install /mnt/vrampool.deb 2>&1 | tr -d '\n'"
[[ $(property MainPID) == "$pid" ]]
dpkg --status vrampool | grep -x 'Status: install ok installed'
cp good.toml $config
ask malloc $((8 << 20)) 0

check "needrestart leaves it running after a library's upgrade, and would not without our file"
# These checks are a service too, and their job maps the library from before the upgrade.
echo "\$nrconf{override_rc}{qr(^kernel-command-line)} = 0;" > /etc/needrestart/conf.d/checks.conf
library=$(awk '/libsqlite3/ { print $6; exit }' "/proc/$pid/maps")
cp "$library" "$library.new"
mv "$library.new" "$library"
says vrampoold.service needrestart -l -r a
[[ $(property MainPID) == "$pid" ]]
mv /etc/needrestart/conf.d/vrampool.conf .
survives needrestart -l -r a
mv vrampool.conf /etc/needrestart/conf.d
segment_is_whole

check "A job with no wait grows through a restart"
hasty_commands() {
  echo connect
  eventually test -s hasty.log
  systemctl kill --signal KILL vrampoold
  echo "malloc $((8 << 20)) 0"
}
hasty_commands | as trainer env VRAMPOOL_WAIT=0 /mnt/test_client > hasty.log
[[ $(grep -c '^0 ' hasty.log) == 2 ]]

check "A removed segment leaves the store"
chunks=$(property NFileDescriptorStore)
as trainer vrampool segment put spare table
eventually stored $((2 * chunks))
as trainer vrampool segment rm spare
eventually stored "$chunks"

check "A stop loses the segment and not the job, and the socket starts the service again"
survives systemctl stop vrampoold
stored 0
says '^vrampool_device_named_bytes.* 0$' scrape

check "The socket can be kept to one group, though its name is unknown when the socket starts"
useradd visitor
mkdir /etc/systemd/system/vrampoold.socket.d
printf '[Socket]\nSocketMode=0660\nExecStartPost=chgrp +5000 /run/vrampool/vrampool.sock\n' \
  > /etc/systemd/system/vrampoold.socket.d/override.conf
systemctl daemon-reload
as trainer vrampool segment put table table
fails getent group 5000
systemctl restart vrampoold.socket
says "FAILED socket.*administrator" as visitor vrampool doctor
groupadd gpu --gid 5000 --users trainer
segment_is_whole
# This restarts systemd itself, as its own upgrade does.
systemctl daemon-reexec
as trainer vrampool segment rm table
says "FAILED socket.*administrator" as visitor vrampool doctor

check "The job's memory returns when it ends"
ask close
eventually says '^vrampool_device_held_bytes.* 0$' scrape

check "Removal stops it, and a purge leaves nothing"
dpkg --remove vrampool
fails systemctl is-active vrampoold.service vrampoold.socket
cmp good.toml $config
dpkg --purge vrampool
rm -r /etc/systemd/system/vrampoold.socket.d
silent find /etc /run /usr /var/lib -name '*vrampool*' -not -path '/run/systemd/*'

echo "All checks passed."
