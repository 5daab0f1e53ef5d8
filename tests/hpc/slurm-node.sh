#!/usr/bin/env bash
# A private one-node Slurm cluster with accounting, for tests. Needs Linux and root.
#
#   slurm-node.sh up DIR             start it; then put DIR/bin first on PATH, and use sbatch, squeue and the others
#   slurm-node.sh start|stop DIR D   start or stop the daemon D
#   slurm-node.sh enter DIR COMMAND  run a command in its network namespace
#   slurm-node.sh down DIR           cancel its jobs, stop it and delete DIR
#
# The daemons and the jobs run in a separate network namespace, so nothing listens on the host. DIR/bin contains
# wrappers that enter it and log each invocation in DIR/commands. On the node, an empty tmpfs covers DIR/unshared.
# The user of as-user.sh has an account, and can submit jobs from inside that namespace.
# If they exist, DIR/before-job is the Prolog and DIR/after-job is the Epilog.
# Keep DIR short and without spaces: it contains Unix sockets.
set -euo pipefail

subcommand=${1:?up, start, stop, enter or down} dir=$(realpath -m "${2:?a directory}")
netns=slurm-$(cksum <<<"$dir" | cut -d' ' -f1)
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin:/sbin

write_config() {
  local auth="AuthType=auth/munge"$'\n'"AuthInfo=socket=$dir/munge.sock"
  # The node declares more resources than the host has, and its GPUs are dummy device files.
  cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
$auth
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/cgroup
TaskPlugin=${TASK_PLUGINS:-task/cgroup,task/affinity}
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$dir/munge.sock
AccountingStorageEnforce=limits
AccountingStoreFlags=job_script,job_env,job_comment
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PropagateResourceLimits=NONE
Prolog=$dir/prolog
Epilog=$dir/epilog
MailProg=/bin/true
MessageTimeout=3
KillWait=2
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8 RealMemory=16384 Gres=gpu:t4:2
PartitionName=main Nodes=node Default=YES
PartitionName=short Nodes=node MaxTime=1
PartitionName=urgent Nodes=node PriorityTier=2
PartitionName=restricted Nodes=node AllowQos=special
EOF
  printf 'CgroupAutomount=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n' >"$dir/cgroup.conf"
  [[ ! -d /sys/fs/cgroup/memory ]] || echo CgroupPlugin=cgroup/v1 >>"$dir/cgroup.conf"
  for index in 0 1; do mknod "$dir/gpu$index" c 1 3; done
  echo "Name=gpu Type=t4 File=$dir/gpu[0-1] Flags=nvidia_gpu_env" >"$dir/gres.conf"
  printf '#!/bin/sh\n[ ! -e %s ] || PATH=/usr/bin:/bin sh %s\nexit 0\n' "$dir"/after-job{,} | install /dev/stdin "$dir/epilog"
  printf '#!/bin/sh\n[ ! -e %s ] || PATH=/usr/bin:/bin sh %s\n' "$dir"/before-job{,} | install /dev/stdin "$dir/prolog"
  install -m 600 /dev/stdin "$dir/slurmdbd.conf" <<EOF
DbdHost=localhost
SlurmUser=root
$auth
PidFile=$dir/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
EOF
  head -c 128 /dev/urandom | install -m 600 /dev/stdin "$dir/munge.key"
  { cat /etc/passwd; echo "tester:x:4567:4567::/nonexistent:/bin/sh"; } >"$dir/passwd"
  install -m 666 /dev/null "$dir/commands"
  for client in sacct sacctmgr sbatch scancel scontrol sinfo squeue srun; do
    install -D /dev/stdin "$dir/bin/$client" <<EOF
#!/bin/sh
echo $client >>$dir/commands
export SLURM_CONF=$SLURM_CONF
[ -w $SLURM_CONF ] || exec /usr/bin/$client "\$@"
exec nsenter --net=/run/netns/$netns /usr/bin/$client "\$@"
EOF
  done
}

spawn_daemon() {
  local name=$1
  shift
  # shellcheck disable=SC2016
  setsid nsenter --net="/run/netns/$netns" unshare --mount sh -c 'mount --bind "$0" /etc/passwd && exec "$@"' \
    "$dir/passwd" "$@" </dev/null >>"$dir/$name.log" 2>&1 &
  echo $! >"$dir/$name.started"
}

wait_until() {
  for _ in {1..600}; do "$@" &>/dev/null && return; sleep 0.1; done
  echo "timed out waiting for: $*" >&2
  tail -n 5 "$dir"/*.log >&2
  return 1
}

is_listening() { [[ -n $(ip netns exec "$netns" ss -Hltn "sport = :$1") ]]; }
is_node_up() { is_listening 6817 && [[ $("$dir/bin/sinfo" -hp main -o %t) =~ ^(idle|mix|alloc|comp)$ ]]; }
is_queue_empty() { [[ -z $("$dir/bin/squeue" -h) ]]; }

start_daemon() {
  case $1 in
    munged)
      spawn_daemon munged munged --foreground --force --socket "$dir/munge.sock" --key-file "$dir/munge.key" \
        --pid-file "$dir/munged.pid" --seed-file "$dir/munge.seed"
      wait_until test -S "$dir/munge.sock" ;;
    mariadbd)
      spawn_daemon mariadbd mariadbd --no-defaults --user=root --datadir="$dir/db" --socket="$dir/db/socket" \
        --bind-address=127.0.0.1 --skip-grant-tables --innodb-flush-log-at-trx-commit=0
      wait_until is_listening 3306 ;;
    slurmdbd) spawn_daemon slurmdbd slurmdbd -D && wait_until is_listening 6819 ;;
    slurmctld) spawn_daemon slurmctld slurmctld -D && wait_until is_listening 6817 ;;
    slurmd)
      # shellcheck disable=SC2016
      spawn_daemon slurmd sh -c 'mount -t tmpfs none "$0" && exec slurmd -D -N node' "$dir/unshared"
      wait_until is_node_up ;;
  esac
}

stop_daemon() {
  local pid
  pid=$(cat "$dir/$1.started" 2>/dev/null) || return 0
  # The pid may have been reused, so signal it only if it is in the cluster's namespace.
  if grep -qx "$pid" <(ip netns pids "$netns" 2>/dev/null); then
    kill "$pid"
    while grep -qx "$pid" <(ip netns pids "$netns"); do sleep 0.05; done
  fi
}

start_cluster() {
  [[ -z $(ls -A "$dir" 2>/dev/null) ]] || { echo "$dir is not empty" >&2; exit 1; }
  mkdir -p "$dir"/{state,spool,db,unshared}
  chmod 755 "$dir"
  write_config
  ip netns add "$netns"
  ip -n "$netns" link set lo up
  # Slurm resolves names with AI_ADDRCONFIG, which needs an address other than 127.0.0.1.
  ip -n "$netns" address add 192.0.2.1/32 dev lo
  # slurmdbd reads its limits with a stored procedure, which needs the system tables.
  mariadb-install-db --no-defaults --user=root --datadir="$dir/db" --skip-test-db --skip-name-resolve \
    >"$dir/db.log" || { cat "$dir/db.log" >&2; exit 1; }
  for daemon in munged mariadbd slurmdbd; do start_daemon $daemon; done
  "$dir/bin/sacctmgr" --immediate add cluster test >/dev/null
  "$dir/bin/sacctmgr" --immediate add qos special >/dev/null
  "$dir/bin/sacctmgr" --immediate add user tester account=root >/dev/null
  for daemon in slurmctld slurmd; do start_daemon $daemon; done
}

stop_cluster() {
  [[ -f $dir/munge.key ]] || return 0
  if is_node_up 2>/dev/null; then
    "$dir/bin/squeue" -rho %i | xargs -r "$dir/bin/scancel" --quiet
    wait_until is_queue_empty || true
  fi
  for daemon in slurmd slurmctld slurmdbd mariadbd munged; do stop_daemon $daemon; done
  ip netns del "$netns" 2>/dev/null || true
  rm -rf --one-file-system "$dir"
}

case $subcommand in
  up) start_cluster ;;
  down) stop_cluster ;;
  enter) exec nsenter --net="/run/netns/$netns" "${@:3}" ;;
  start | stop) "${subcommand}_daemon" "${3:?a daemon}" ;;
  *) echo "usage: slurm-node.sh up|down DIR | start|stop DIR DAEMON | enter DIR COMMAND..." >&2; exit 2 ;;
esac
