"""The shell scripts that run in a pod.

The helper container copies its shell into CONTROL_DIR, which both containers mount. The primary container runs that
shell and waits until the inputs are staged. The command writes to two FIFOs in CONTROL_DIR, and the helper drains them
into files that can be read from any offset. The helper holds a third FIFO, `control`, open: the first line written to
it starts the command, and the line `kill` or end of file kills the command.
"""

CONTROL_DIR = "/.dunnage"
DATA_DIR = "/.dunnage-data"
"""Mounted only in the helper container. It contains `inputs`, `outputs`, `stdout` and `stderr`."""
VOLUMES_DIR = "/.dunnage-volumes"
"""Contains the helper's mounts of the volumes that the template lets the command write to."""
SECRETS_DIR = "/.dunnage-secrets"
TEMPLATE_DATA_DIR = "/.dunnage-template"
"""Contains the mounts of a template's ConfigMaps in `config`, and of its data volumes in `volumes`."""
BIN_DIR = f"{CONTROL_DIR}/bin"
"""Contains the injected shell, its dynamic loader and its shared libraries."""
ROOT_ONLY_DIR = f"{CONTROL_DIR}/root-only"
"""Accessible only to the helper's user, which is root in a sandbox."""
ARGV_STUB = "argv-stub"
"""The name of a script in CONTROL_DIR that records its arguments. A probe mounts it over the image's program."""
DIRECTORIES_ARCHIVE = "directories.tar"
"""A nested archive that restores the modes and times of input directories, because tar creates symlinks last."""
# The loader's flags override the image's LD_LIBRARY_PATH and LD_PRELOAD, which apply only to the command.
INJECTED_SHELL = [f"{BIN_DIR}/loader", "--library-path", BIN_DIR, "--preload", "", f"{BIN_DIR}/sh"]

# `has-space` is deleted when a disk is full, since no file could be created then. The helper's root file system is on
# the same disk as the command's.
_CHECK_DISKS = f"""case $(stat -f -c :%a/%b {DATA_DIR}/outputs / {VOLUMES_DIR}/* 2> /dev/null) in
  *:0/[1-9]*) rm -f {DATA_DIR}/has-space ;;
esac"""

# Copies the shell and the files that it has memory-mapped, which suffices for both a static and a dynamic shell.
# For a static shell, `loader` is a script that evaluates PRIMARY_MAIN itself, so PID 1 keeps its original environment.
# dash and Debian's busybox drop variables with names such as `a.b`. For those shells, `tr` is copied to detect them.
HELPER_MAIN = rf"""
set -e; umask 0; mkdir {BIN_DIR}; cd {CONTROL_DIR}
cp /proc/$$/exe bin/sh
printf '%s\n' '#!{BIN_DIR}/sh' '[ "$1" != --library-path ] || shift 4' \
  '[ "$2" != -c ] || {{ eval "$3"; exit; }}' 'exec "$@"' > bin/loader
while read -r _ _ _ _ _ file; do
  case $file in
    /*/ld-*.so* | /*/ld64.so*) [ -e loader.copied ] || cat "$file" > bin/loader; : > loader.copied ;;
    /*.so*) [ -e "bin/${{file##*/}}" ] || cp "$file" bin ;;
  esac
done < /proc/$$/maps
printf '#!{BIN_DIR}/loader {BIN_DIR}/sh\nprintf "%%s\\0" "$0" "$@" > {CONTROL_DIR}/argv\n' > {ARGV_STUB}
if ! env a.b=1 sh -c env | grep -q '^a[.]b='; then cp /usr/bin/tr bin 2> /dev/null || cp /bin/tr bin; fi
chmod 755 {ARGV_STUB} bin/*
: > unreadable; chmod 0 unreadable; mkdir -m 700 {ROOT_ONLY_DIR}
chmod +t . 2> /dev/null || :
mkfifo control stdout stderr tick
: > samples
: > {DATA_DIR}/has-space
while echo; do
  sleep 0.25; {_CHECK_DISKS}
done > tick 2> /dev/null &
: > {DATA_DIR}/stdout; : > {DATA_DIR}/stderr
cat stdout > {DATA_DIR}/stdout & stdout_pid=$!
cat stderr > {DATA_DIR}/stderr & stderr_pid=$!
exec 3<> control
set +e
trap 'exec 3>&-; [ ! -e started ] || wait $stdout_pid $stderr_pid; exit 143' TERM
: > ready
wait $stdout_pid && wait $stderr_pid || {{ echo 'cannot store the logs' >&2; exit 1; }}
: > {DATA_DIR}/ended
while :; do sleep 3600 3>&- & wait $!; done
"""

# A postStart hook, which delays the start of the next container. An init container would take a second longer.
WAIT_FOR_HELPER = f"until [ -e {CONTROL_DIR}/ready ]; do sleep 0.01; done"

# Locates this container's cgroup (v1 or v2), and defines `sample_memory`. A privileged container may see the node's
# entire cgroup hierarchy; any other container sees only its own cgroup.
_CGROUP_PRELUDE = r"""
cgroup_dir=/sys/fs/cgroup controller= events=memory.events peak=memory.peak
if [ -d $cgroup_dir/memory ]; then
  cgroup_dir=$cgroup_dir/memory controller=memory events=memory.oom_control peak=memory.max_usage_in_bytes
fi
while IFS=: read -r _ name path; do
  if [ "$name" = "$controller" ] && [ -e "$cgroup_dir$path/$events" ]; then cgroup_dir=$cgroup_dir$path; fi
done < /proc/self/cgroup
max_used=0 max_cached=0
sample_memory() {
  while read -r name bytes; do
    case $name in
      anon | rss) [ $bytes -le $max_used ] || max_used=$bytes ;;
      file | cache) [ $bytes -le $max_cached ] || max_cached=$bytes ;;
      *) break ;;
    esac
  done < "$cgroup_dir/memory.stat"
}
"""

# Samples anonymous memory and page cache on each line that the helper writes to `tick`, since `sleep` is no builtin.
_WATCH_MEMORY = rf"""{_CGROUP_PRELUDE}
while read -r _; do
  previous="$max_used $max_cached"; sample_memory
  [ "$previous" = "$max_used $max_cached" ] || echo $max_used $max_cached >> {CONTROL_DIR}/samples
done < {CONTROL_DIR}/tick
"""

# Prints the OOM kill count, the peak memory usage and, if it is known, the CPU time in microseconds. The kernel's peak
# covers spikes between samples but includes the page cache, so the largest sampled cache size is subtracted from it.
_REPORT_MEMORY = rf"""{_CGROUP_PRELUDE}
while read -r used cached; do max_used=$used max_cached=$cached; done < {CONTROL_DIR}/samples
sample_memory
kernel_peak=0; read -r kernel_peak < "$cgroup_dir/$peak"
[ $((kernel_peak - max_cached)) -le $max_used ] || max_used=$((kernel_peak - max_cached))
cpu_time=
if [ "$controller" ]; then
  read -r cpu_time < "/sys/fs/cgroup/cpuacct${{cgroup_dir#/sys/fs/cgroup/memory}}/cpuacct.usage" &&
    cpu_time=$((cpu_time / 1000))
else
  read -r _ cpu_time < "$cgroup_dir/cpu.stat"
fi
while read -r name count; do [ "$name" != oom_kill ] || echo $count $max_used $cpu_time; done < "$cgroup_dir/$events"
"""

# Uses only shell builtins. It searches PATH itself, because some busybox builds would prefer their built-in applet.
PRIMARY_MAIN = rf"""
trap 'exit 143' TERM
exec 3< {CONTROL_DIR}/control 4> {CONTROL_DIR}/stdout 5> {CONTROL_DIR}/stderr
if (: < {CONTROL_DIR}/unreadable) 2>&-; then : > {CONTROL_DIR}/root; fi
if [ -e {BIN_DIR}/tr ]; then
  {BIN_DIR}/loader --library-path {BIN_DIR} --preload '' {BIN_DIR}/tr '\000\n' '\n ' < /proc/$$/environ |
    while IFS== read -r name _; do case $name in [0-9]* | *[!A-Za-z0-9_]*) printf '%s\n' "$name" ;; esac; done
fi > {CONTROL_DIR}/dropped
: > {CONTROL_DIR}/waiting
read -r dunnage_line <&3 || exit 143
trap - TERM
kill_other_processes() {{ [ $$ != 1 ] || kill -9 -1 2>&-; }}
(while read -r dunnage_line && [ "$dunnage_line" != kill ]; do :; done <&3; kill_other_processes) &
({_WATCH_MEMORY}) 2>&- 3<&- 4>&- 5>&- &
(
  exec >&4 2>&5 3<&- 4>&- 5>&-
  . {CONTROL_DIR}/command
  dunnage_program=$1 dunnage_dirs=$PATH:
  case $1 in */*) dunnage_dirs= ;; *) dunnage_program= ;; esac
  while [ -n "$dunnage_dirs" ]; do
    dunnage_file=${{dunnage_dirs%%:*}}; dunnage_file=${{dunnage_file:-.}}/$1; dunnage_dirs=${{dunnage_dirs#*:}}
    if [ -f "$dunnage_file" ] && [ -x "$dunnage_file" ]; then dunnage_program=$dunnage_file; break; fi
  done
  [ -n "$dunnage_program" ] || {{ printf '%s: not found in PATH\n' "$1" >&2; exit 127; }}
  shift
  exec "$dunnage_program" "$@"
)
dunnage_status=$?
kill_other_processes
({_REPORT_MEMORY}) > {CONTROL_DIR}/memory 2>&-
[ $dunnage_status != 0 ] || : > {CONTROL_DIR}/succeeded
exit $dunnage_status
"""

# A tar or curl process whose exec connection was dropped may still be writing, and would corrupt the retry's files.
_KILL_STALE_WRITER = "[ ! -e writer ] || kill -9 $(cat writer) 2> /dev/null || :"

# Exits with status 143, which the caller treats as transient and retries, until PRIMARY_MAIN is waiting.
REQUIRE_PRIMARY = f"[ -e {CONTROL_DIR}/waiting ] || exit 143"

# Prints a line if the command can read any file regardless of its mode.
CHECK_ROOT = f"{REQUIRE_PRIMARY}; [ ! -e {CONTROL_DIR}/root ] || echo root"

# Arguments: paths to delete first. Standard input: a tar stream of `command`, `inputs` and `outputs`. Prints the path
# of curl, or an empty line if it is missing, and then the names of the environment variables that the shell drops.
STAGE_INPUTS = f"""
set -e; umask 0; cd {DATA_DIR}
{REQUIRE_PRIMARY}
{_KILL_STALE_WRITER}
command -v curl || echo; cat {CONTROL_DIR}/dropped
rm -rf -- "$@"
sh -c 'echo $$ > writer; exec tar -xof -'
[ ! -e {DIRECTORIES_ARCHIVE} ] || {{ tar -xof {DIRECTORIES_ARCHIVE}; rm {DIRECTORIES_ARCHIVE}; }}
rm writer
"""

# Starts the command unless it is running. Streams stdout and stderr from the byte offsets $1 and $2 until it exits.
# Unless $3 is 0, the command is killed after $3 seconds, and the pod ends $4 seconds later, with or without a caller.
FOLLOW_LOGS = f"""
set -e; cd {DATA_DIR}
rm -f writer
if [ ! -e {CONTROL_DIR}/started ]; then
  cp command {CONTROL_DIR}/command.$$; mv {CONTROL_DIR}/command.$$ {CONTROL_DIR}/command
  if [ $3 != 0 ]; then
    (
      sleep $3
      [ -e ended ] || {{ : > timed-out; echo kill > {CONTROL_DIR}/control; sleep $4; kill 1; }}
    ) > /dev/null 2>&1 &
  fi
  : > {CONTROL_DIR}/started
fi
echo > {CONTROL_DIR}/control
exec 3< stdout 4< stderr
[ $1 = 0 ] || dd bs=1 skip=$1 count=0 <&3 2> /dev/null
[ $2 = 0 ] || dd bs=1 skip=$2 count=0 <&4 2> /dev/null
echo $$ > follower
poll_count=0
while read -r follower < follower && [ $follower = $$ ]; do
  if [ -e ended ]; then has_ended=yes; else has_ended=; fi
  cat <&3; cat <&4 >&2
  [ -z "$has_ended" ] || exit 0
  if [ $((poll_count += 1)) -lt 20 ]; then sleep 0.02; else sleep 0.2; fi
done
exit 143
"""

# Prints the mode, size, block count, mtime, inode and path of each entry at or below $1, then each symlink with its
# target, then an end marker. `//` terminates a record, because it cannot occur in these paths.
_PRINT_LISTING = r"""
find "$1" -exec stat -c '%f %s %b %Y %i %n//' {} +
find "$1" -type l -exec sh -c 'for link; do printf "\0%s\0" "$link"; readlink -n "$link"; done' sh {} +
printf '\0end'
"""

LIST_ENTRIES = f"""
set -e; cd {DATA_DIR}
[ -e "$1" ] || [ -L "$1" ] || {{ printf '\\0end'; exit; }}
{_PRINT_LISTING}"""

# Prints one line with the sizes of stdout and stderr, 1 or 0 for whether the disks always had space, whether the
# command succeeded and whether it timed out, and any output of _REPORT_MEMORY. The listing of `outputs` follows.
REPORT_RESULT = f"""
set -e; cd {DATA_DIR}; set -- outputs
{_CHECK_DISKS}
echo $(stat -c %s stdout stderr) $([ -e has-space ] && echo 1 || echo 0) \
  $([ -e {CONTROL_DIR}/succeeded ] && echo 1 || echo 0) $([ -e timed-out ] && echo 1 || echo 0) \
  $(head -c 64 {CONTROL_DIR}/memory 2> /dev/null | tr -cd '0-9 ')
{_PRINT_LISTING}"""

# Kills the command, and waits until it has exited.
KILL_COMMAND = f"""
set -e; [ -e {CONTROL_DIR}/started ]; echo kill > {CONTROL_DIR}/control
until [ -e {DATA_DIR}/ended ]; do sleep 0.05; done
"""

# Prints the mode, size, block count and inode of each input and output. The sleep limits the load on the API server.
MEASURE_ENTRIES = f"""
cd {DATA_DIR}
[ ! -e {CONTROL_DIR}/started ] || [ -e ended ] || sleep 0.3
find inputs outputs -exec stat -c '%f %s %b %i' {{}} + || :
"""

# Reads NUL-terminated paths from standard input, and prints the concatenated contents of those files.
READ_FILES = f"set -e; cd {DATA_DIR}; cat > paths.$$; xargs -0 cat < paths.$$; rm paths.$$"

READ_ARGV = f"cat {CONTROL_DIR}/argv"

# Lists the files of projected volumes. Names that start with `..` are the kubelet's timestamped copies.
_FIND_PROJECTED_FILES = "-name '..*' -prune -o -type f -print"

# Prints each secret in base64, followed by a comma.
READ_SECRETS = f"""
set -e
find -L {SECRETS_DIR}* {_FIND_PROJECTED_FILES} | sort | while IFS= read -r file; do base64 < "$file"; echo ,; done
"""

# Prints a digest of the ConfigMaps' content, and of the type, size, mtime and path of each file in the volumes.
HASH_TEMPLATE_DATA = f"""
set -e; cd {TEMPLATE_DATA_DIR}
{{
  [ ! -e config ] || find -L config {_FIND_PROJECTED_FILES} | while IFS= read -r file; do sha256sum "$file"; done
  [ ! -e volumes ] || find volumes ! -type d -exec stat -c '%f %s %y %n' {{}} + 2>&1
}} | sort | sha256sum
"""

# $1 is a umask. The curl configuration comes from standard input, so that no other container can read the URLs.
RUN_CURL = f"""
cd {DATA_DIR}
{_KILL_STALE_WRITER}; echo $$ > writer; umask $1
exec curl --disable --parallel --parallel-max 8 --no-progress-meter --config -
"""
