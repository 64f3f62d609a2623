#!/bin/bash
# The recipes of docs/environments.md, read from that page, under Podman, Docker and Slurm.
# shellcheck source=tests/guest/common.sh
source /mnt/common.sh || exit

# recipe HEADING: the first block of shell under it.
recipe() { sed -n "/^## $1\$/,/^\`\`\`\$/p" /mnt/environments.md | sed -e '1,/^```sh$/d' -e '$d'; }
# pool EXPRESSION: whether it holds of the status.
pool() { vrampool status --json | jq --exit-status "$1" > /dev/null; }
as_trainer() { as trainer env HOME=/home/trainer XDG_RUNTIME_DIR=/run/trainer "$@"; }

dpkg --install /mnt/vrampool.deb > install.log 2>&1
printf 'backend = "host"\ncapacity = "256m"\n' >> $config
systemctl restart vrampoold
useradd --create-home trainer
install -d -o trainer /run/trainer orders
ip link set lo up
# getaddrinfo finds no name on a machine whose only address is 127.0.0.1.
ip address add 127.0.1.1/8 dev lo
echo "127.0.0.1 localhost $(hostname)" > /etc/hosts
cp -r /mnt/wheel /usr/local/lib/wheel
sed '1s|.*|#!/usr/bin/python3|' /mnt/wheel/bin/vrampool | install /dev/stdin /usr/local/lib/wheel/bin/vrampool
echo /usr/local/lib/wheel > /usr/local/lib/python3.11/dist-packages/wheel.pth
ln -s python3 /usr/bin/python
cp /mnt/train.py /home/trainer

check "An image with Python and the wheel, and no compiler"
programs=(/usr/bin/python3.11 /usr/lib/python3.11/lib-dynload/_ctypes.* /usr/local/lib/wheel/vrampool/native/bin/*)
{ ldd "${programs[@]}" | grep -oE '\s/lib[^ ]*' && ls /lib/*/lib{pthread,dl,rt}.so.?; } |
  tr -d '\t ' | sort -u > libraries
tar --create --dereference --file image.tar --files-from libraries /usr/bin/python{,3} \
  /usr/lib/python3.11 /usr/local/lib /home/trainer/train.py 2> /dev/null
settings=(--change 'ENV PATH=/usr/local/lib/wheel/bin:/usr/bin' --change 'WORKDIR /home/trainer')

# start ENGINE NAME MIB. The guest has no GPU to give, and no network.
start() {
  recipe "$1" | sed -E -e 's/--gpus all|--device nvidia[^ ]*//' -e "s/--job train/--job $2/" \
    -e "s|IMAGE|--network none --name $2 -e MIB=$3 -v /tmp/orders:/tmp/orders trainer|" > "$2.sh"
  as_trainer bash "$2.sh" > "$2.log" 2>&1 &
}

# check_containers ENGINE
check_containers() {
  local command=${1,,} first second id
  check "$1: two containers share the pool, and the status tells them apart"
  as_trainer "$command" import "${settings[@]}" image.tar trainer > import.log 2>&1
  start "$1" first 100
  first=$!
  start "$1" second 60
  second=$!
  eventually pool '.devices[0].live_bytes == 160 * 1048576'
  for name in first second; do
    eventually says "^pid 1 of uid .* is in job $name" cat $name.log
    id=$(as_trainer "$command" inspect --format '{{.Id}} {{.State.Pid}}' $name)
    pool ".jobs[] | select(.name == \"$name\") | .user == \"trainer\" and
      all(.clients[]; .origin == \"container ${id:0:12}\" and .pid == ${id#* })"
  done
  vrampool status

  check "$1: they outlast the daemon, and a third waits for the memory of one that is stopped"
  systemctl restart vrampoold
  eventually pool '[.jobs[].clients[].connected] | length == 4 and all'
  start "$1" third 150
  eventually pool '.devices[0].waiting_requests == 1'
  as_trainer "$command" stop --time 100 first > /dev/null
  wait $first && status=0 || status=$?
  ((status == 3))
  says "signals: \['TERM'\]" cat first.log
  eventually says 'is in job third' cat third.log
  touch orders/end
  wait $second $!
  eventually pool '.jobs == []'
  eventually says 'first .* failed' vrampool history --last 3
  eventually says 'second .* succeeded' vrampool history --last 3
  rm orders/end
}

# No user is logged in, so there is no session of systemd's for Podman to use.
printf '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n' > /etc/containers/containers.conf
check_containers Podman
usermod --append --groups docker trainer
echo '{"bridge": "none", "iptables": false}' > /etc/docker/daemon.json
systemctl start docker
check_containers Docker
systemctl stop docker docker.socket containerd

check "Slurm, with a simulated GPU of 8 shards"
cp -r /mnt/sim /usr/local
cp /mnt/vrampool-sim /usr/local/bin
(umask 0 && vrampool-sim create /run/gpu --gpus 1 --memory 2GiB --context 64MiB) > /etc/gpu.env
chmod -R a+rwX /run/gpu
mkdir /etc/systemd/system/vrampoold.service.d
printf '[Service]\nEnvironmentFile=/etc/gpu.env\nReadWritePaths=/run/gpu\nUMask=0\n' \
  > /etc/systemd/system/vrampoold.service.d/simulation.conf
sed -i -e 's/^backend = "host"/backend = "cuda"/' -e '/^capacity/d' $config
systemctl daemon-reload
systemctl restart vrampoold
mknod -m 666 /dev/nvidia0 c 195 0
cat > /etc/slurm/slurm.conf << END
ClusterName=box
SlurmctldHost=$(hostname)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MessageTimeout=60
GresTypes=gpu,shard
NodeName=$(hostname) CPUs=8 Gres=gpu:1,shard:8
PartitionName=all Nodes=ALL Default=YES
END
printf 'Name=gpu File=/dev/nvidia0\nName=shard Count=8\n' > /etc/slurm/gres.conf
touch /etc/slurm/cgroup.conf
systemctl start dbus munge slurmctld slurmd
eventually says idle sinfo
mapfile -t gpu < /etc/gpu.env
{ echo '#!/bin/bash' && recipe Slurm; } > job.sh

check "Four jobs of 25% run at once, beside their contexts"
for job in 1 2 3 4; do
  as_trainer "${gpu[@]}" MIB=400 sbatch --chdir /home/trainer --output "/tmp/slurm-$job.log" job.sh
  eventually says "is in job slurm-$job" cat "slurm-$job.log"
done
vrampool status
pool '.devices[0].outside_bytes >= 4 * 64 * 1048576 and (.jobs | length) == 4'
pool 'all(.jobs[]; .clients[0].origin == "Slurm job " + .name[6:])'

check "Each of Slurm's signals comes once, and the jobs' ends are on record"
scancel --signal USR1 1
scancel --signal TERM 1
eventually says "signals: \['USR1', 'TERM'\]" cat slurm-1.log
eventually says 'slurm-1 .* failed' vrampool history
# srun may drop what a cancelled job prints. Its trainer fails only if it has handled TERM.
scancel 2
eventually says 'slurm-2 .* failed' vrampool history
touch orders/end
eventually silent squeue --noheader
eventually pool '.jobs == []'
eventually says 'slurm-4 .* succeeded' vrampool history
vrampool history

echo "All checks passed."
