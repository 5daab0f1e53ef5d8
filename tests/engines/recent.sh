#!/usr/bin/env bash
# Run a command with recent engines first on its PATH: Docker on containerd's image store, Podman with crun, and
# containerd. Needs root on Debian 12.
#
#   recent.sh DIR COMMAND...
#
# The first run unpacks Debian unstable's packages in DIR, from the machine's own mirror. Nothing is installed.
# Unstable changes over time, so the versions are printed. Delete DIR to download the latest.
set -euo pipefail

dir=$(realpath -m "${1:?a directory}")
shift

unpack_packages() {
  mkdir -p apt/{lists/partial,cache/archives/partial,etc} sid
  apt-get update -qq
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sort -u | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >apt/sources.list
  : >apt/status
  printf '%s "%s";\n' Dir::Etc::sourcelist "$dir/apt/sources.list" Dir::Etc::sourceparts "$dir/apt/etc" \
    Dir::State::lists "$dir/apt/lists" Dir::State::status "$dir/apt/status" Dir::Cache "$dir/apt/cache" \
    Acquire::Languages none >apt/apt.conf
  apt-get -c apt/apt.conf update -qq
  apt-get -c apt/apt.conf install -qq --download-only --no-install-recommends docker.io containerd podman crun runc \
    passt netavark aardvark-dns catatonit iptables nftables bash dash coreutils util-linux mount iproute2 uidmap \
    rootlesskit slirp4netns grep sed procps kmod findutils
  for deb in apt/cache/archives/*.deb; do dpkg-deb -x "$deb" sid; done
  for name in {ip,ip6}tables{,-save,-restore}; do ln -sf xtables-nft-multi "sid/usr/sbin/$name"; done
  [[ ! -d /usr/lib/cni ]] || cp -a /usr/lib/cni sid/usr/lib/
  touch unpacked
}

# Each engine sees unstable's /usr in a private mount namespace. crun rejects hybrid cgroups, so only v1 is mounted.
write_wrapper() {
  cat >"$dir/engines/$1" <<SCRIPT
#!/bin/sh
exec unshare --mount --propagation slave sh -c '
  umount /sys/fs/cgroup/unified 2>/dev/null
  mount --bind "\$0" /usr && PATH=/usr/sbin:/usr/bin exec "\$@"' "$dir/sid/usr" $* "\$@"
SCRIPT
  chmod +x "$dir/engines/$1"
}

mkdir -p "$dir/engines"
[[ -e $dir/unpacked ]] || (cd "$dir" && unpack_packages)
write_wrapper dockerd --feature containerd-snapshotter=true
# shellcheck disable=SC2016
write_wrapper podman '$([ "$1" = --url ] || echo --runtime crun)' # As a client, it rejects that option.
write_wrapper containerd
export PATH=$dir/engines:$PATH
for engine in dockerd podman containerd; do env -u CONTAINER_HOST $engine --version; done
unset DUNNAGE_TEST_ENGINES
exec unshare --mount sh -c 'mount --make-rshared / && exec "$@"' recent "$@"
