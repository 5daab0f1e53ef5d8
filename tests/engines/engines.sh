#!/usr/bin/env bash
# A private Docker daemon, Podman service and two image registries, for tests. Needs Linux and root.
#
#   engines.sh up DIR [MASKED_DIR]  start them; the sockets are DIR/docker.sock and DIR/podman.sock
#   engines.sh docker|podman DIR    restart one after it was killed
#   engines.sh down DIR             stop them and delete DIR
#
# They run in a private network namespace, so the machine's interfaces and firewall are unchanged and no pull
# reaches an external host. In that namespace, the registries listen on 127.0.0.1:5000 and, with the login
# tester:letmein, on 127.0.0.1:5001. MASKED_DIR appears empty to the engines, as if they ran on another machine.
set -euo pipefail

verb=${1:?up or down} dir=$(realpath -m "${2:?a directory}") masked_dir=${3-}
netns=engines-$(cksum <<<"$dir" | cut -d' ' -f1)
podman=(podman --root "$dir/podman" --runroot "$dir/podman-run" --tmpdir "$dir/podman-tmp")
export CONTAINERS_CONF=$dir/containers.conf CONTAINERS_REGISTRIES_CONF=$dir/registries.conf
export PATH=$PATH:/usr/sbin:/sbin
unset CONTAINER_HOST DOCKER_HOST

write_config() {
  # crun does not support hybrid cgroups, and Podman's default ulimits need CAP_SYS_RESOURCE.
  cat >"$CONTAINERS_CONF" <<EOF
[containers]
default_ulimits = ["nofile=16384:16384", "nproc=16384:16384"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_config_dir = "$dir/podman-networks"
EOF
  for port in 5000 5001; do
    printf '[[registry]]\nlocation = "127.0.0.1:%s"\ninsecure = true\n' $port >>"$CONTAINERS_REGISTRIES_CONF"
    printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: "127.0.0.1:%s"}\n' \
      "$dir/registry-$port" $port >"$dir/registry-$port.yml"
  done
  echo 'tester:$2y$04$SH57OluIGXZHFM4OzF7Fk.pPajjMDbamAtRaPMbBxg70PA8H98rSm' >"$dir/logins"
  echo "auth: {htpasswd: {realm: test, path: $dir/logins}}" >>"$dir/registry-5001.yml"
}

start_daemon() {
  local name=$1 mask_command=()
  shift
  # shellcheck disable=SC2016
  [[ -z $masked_dir ]] || mask_command=(unshare --mount sh -c 'mount -t tmpfs none "$0" && exec "$@"' "$masked_dir")
  (cd "$dir" && exec setsid nsenter --net="/run/netns/$netns" "${mask_command[@]}" "$@") \
    </dev/null >"$dir/$name.log" 2>&1 &
  echo $! >"$dir/$name.started"
}

wait_until() {
  for _ in {1..600}; do "$@" &>/dev/null && return; sleep 0.1; done
  echo "timed out waiting for: $*" >&2
  tail -n 5 "$dir"/*.log >&2
  return 1
}

start_docker() {
  rm -f "$dir/docker.pid" "$dir/docker-run/containerd/containerd.pid"
  start_daemon docker dockerd -H "unix://$dir/docker.sock" --data-root "$dir/docker" --exec-root "$dir/docker-run" \
    --pidfile "$dir/docker.pid"
  wait_until curl -fs --unix-socket "$dir/docker.sock" http://localhost/_ping
}

start_podman() {
  start_daemon podman "${podman[@]}" system service --time=0 "unix://$dir/podman.sock"
  wait_until curl -fs --unix-socket "$dir/podman.sock" http://localhost/_ping
}

start_all() {
  [[ -z $(ls -A "$dir" 2>/dev/null) ]] || { echo "$dir is not empty" >&2; exit 1; }
  mkdir -p "$dir"
  write_config
  ip netns add "$netns"
  ip -n "$netns" link set lo up
  for port in 5000 5001; do start_daemon registry-$port docker-registry serve "$dir/registry-$port.yml"; done
  start_podman
  start_docker
}

stop_all() {
  [[ -f $dir/registries.conf ]] || return 0
  nsenter --net="/run/netns/$netns" "${podman[@]}" rm --all --force --time 0 &>/dev/null || true
  # A pid may have been reused, so the process's command line must contain this directory.
  for pid in $(cat "$dir"/*.started); do
    grep -qsF "$dir/" "/proc/$pid/cmdline" && kill "$pid" || continue
    timeout 20 tail --pid="$pid" -s 0.1 -f /dev/null || kill -9 "$pid" || true
  done
  findmnt -rno TARGET | { grep "^$dir/" || true; } | sort -r | xargs -r umount --lazy
  ip netns del "$netns" 2>/dev/null || true
  rm -rf --one-file-system "$dir"
}

case $verb in
  up) start_all ;;
  down) stop_all ;;
  docker | podman) "start_$verb" ;;
  *) echo "usage: engines.sh up DIR [MASKED_DIR] | docker DIR | podman DIR | down DIR" >&2; exit 2 ;;
esac
