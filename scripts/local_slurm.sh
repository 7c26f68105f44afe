#!/bin/bash
# Runs a command beside a real Slurm of one node, which listens on loopback only and ends with the command.
#
#   sudo apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
#   scripts/local_slurm.sh scripts/check_slurm.sh
#
# Jobs run as you. Those of the partition `urgent` pre-empt those of `cpu`, which are requeued.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT ...]" >&2; exit 2; }
PATH=$PATH:/usr/sbin
for program in munged mungekey slurmctld slurmd sbatch srun; do
  command -v $program >/dev/null || { echo "error: $program is missing: see the top of $0" >&2; exit 1; }
done
host=$(hostname -s)
# The daemons can be told to listen only on the address of the machine's own name, and on no other.
address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 {print $1}')
[[ $address == 127.* ]] || { echo "error: $host is $address: give it a loopback address in /etc/hosts" >&2; exit 1; }

state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
port=${SLURM_PORT:-16817}
cat >"$SLURM_CONF" <<EOF
ClusterName=local
SlurmctldHost=$host($address)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
PropagatePrioProcess=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=2
# The node claims what one job of conf/hydra/launcher/slurm_cpu.yaml asks for, whatever the machine has.
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=$address CPUs=8 RealMemory=65536
PartitionName=cpu Nodes=$host Default=YES PriorityTier=1
PartitionName=urgent Nodes=$host PriorityTier=2 PreemptMode=OFF
EOF

daemons=()
stop() {
  if timeout 10 scancel --me 2>/dev/null; then
    for _ in {1..40}; do [ -n "$(squeue --noheader)" ] && sleep 1 || break; done
  fi
  for pid in "${daemons[@]}"; do kill "$pid" 2>/dev/null && wait "$pid" || true; done
  rm -rf "$state"
}
start() {
  "$@" >>"$state/daemons.log" 2>&1 &
  daemons=($! "${daemons[@]}") # they end in the opposite order
}
await() {
  for _ in {1..60}; do eval "$1" && return; sleep 0.5; done
  cat "$state/daemons.log" >&2
  echo "error: Slurm didn't start" >&2
  exit 1
}
trap stop EXIT

mungekey --create --keyfile="$state/munge.key"
start munged --foreground --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --seed-file="$state/munge.seed"
await '[ -S "$state/munge.socket" ]'
start slurmctld -D
start slurmd -D -N "$host"
await '[ "$(sinfo --noheader --partition=cpu --format=%T 2>/dev/null)" = idle ]'
"$@"
