#!/usr/bin/env bash
# Run a command as the unprivileged user "tester", who exists only in a private mount namespace. Needs root.
#
#   as-user.sh HOME [REQUIRED_DIRECTORY...] -- COMMAND...
#
# The user has subordinate ids, for rootless Podman, and only a loopback interface. A required directory that other
# users cannot traverse to, such as a Python under /root, is made accessible. Nothing changes outside the namespace.
# TESTER_UID sets its uid, and GROUP a supplementary group.
set -euo pipefail

[[ -n ${IN_NAMESPACE-} ]] || IN_NAMESPACE=1 exec unshare --mount --net "$0" "$@"
home=$1 uid=${TESTER_UID:-4567}
shift
ip link set lo up
mount --make-rshared /
mount -t tmpfs none /run
state_dir=/run/as-user
mkdir -p $state_dir /run/user/$uid
{ cat /etc/passwd; echo "tester:x:$uid:$uid::$home:/bin/sh"; } >$state_dir/passwd
echo tester:500000:65536 | tee $state_dir/subuid >$state_dir/subgid
for file in passwd subuid subgid; do mount --bind $state_dir/$file /etc/$file; done
chown $uid:$uid "$home" /run/user/$uid

as_user=(setpriv --reuid $uid --regid $uid --groups "${GROUP:-$uid}")
inaccessible=()
for (( ; ; )); do
  directory=$1
  shift
  [[ $directory == -- ]] && break
  "${as_user[@]}" test -x "$directory" && continue
  mount --mkdir --rbind "$directory" $state_dir/${#inaccessible[@]}
  inaccessible+=("$directory")
done
for index in "${!inaccessible[@]}"; do
  ancestor=${inaccessible[index]}
  until "${as_user[@]}" test -x "$(dirname "$ancestor")"; do ancestor=$(dirname "$ancestor"); done
  [[ ! -e $ancestor ]] || "${as_user[@]}" test -x "$ancestor" || mount -t tmpfs -o mode=755 none "$ancestor"
  mount --mkdir --rbind $state_dir/"$index" "${inaccessible[index]}"
done

cd "$home"
HOME=$home USER=tester XDG_RUNTIME_DIR=/run/user/$uid exec "${as_user[@]}" "$@"
