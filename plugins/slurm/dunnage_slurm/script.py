"""The shell scripts that a node runs. They need only `sh`, `grep`, coreutils and findutils.

The batch script, which Slurm stores, lists only workspaces. Each workspace has a script named `run` for its call.
"""

import math
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from dunnage.backends import ABANDONED_JOB_SECONDS, Command, Request, Workspace, list_writable_mounts

_SINGLE_CALL_BODY = 'exec sh "$1/run"\n'

# Slurm signals the processes of a job in no fixed order, so a command that handles SIGTERM may exit with status 0 just
# before `run` is signalled. `confirmed` shows that the job went on after the call, whatever its final state is.
_PACKED_CALLS_BODY = """for workspace; do echo allocated >>"$workspace/events"; done
trap 'kill $run_pid; wait $run_pid; exit 143' TERM
exit_code=0
for workspace; do
  sh "$workspace/run" &
  run_pid=$!
  wait $run_pid || exit_code=$?
  { sleep 1 && kill -0 $$ && echo confirmed >>"$workspace/events"; } &
done
exit $exit_code
"""

# It appends these lines to `events`: claimed JOB_ID NODE, input_mismatch, started, peak BYTES, cpu MICROSECONDS,
# oom_kills COUNT, disk_full, stopped, exited STATUS LISTING_BYTES.
_RUN_TEMPLATE = """cd {workspace_root} || exit 1
job_id=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
ln -s "$job_id" claim || exit 0
echo claimed "$job_id" "$SLURMD_NODENAME" >>events
exec >>stdout 2>>stderr

# Apptainer's FUSE helpers outlive it if it is killed, and only some of Slurm's proctrack plugins find them.
# They remain in the session that Slurm created for this job.
kill_fuse_helpers() {{
  session=$(cut -d')' -f2 /proc/$$/stat | cut -d' ' -f5)
  kill -s KILL $(grep -lE "^[0-9]+ .([^ ]*fuse|starter)[^ ]* . [0-9]+ [0-9]+ $session " /proc/[0-9]*/stat | cut -d/ -f3)
}} 2>/dev/null
stop_container() {{
  trap '' TERM
  kill -s KILL ${{container_pid-$!}}
  kill $sampler_pid $monitor_pid $disk_sampler_pid
  wait
  kill_fuse_helpers
  {secret_removal}
  echo stopped >>events
  exit 143
}} 2>/dev/null
trap stop_container TERM

# Under cgroups v1, a job has a cpuacct cgroup only if the site uses jobacct_gather/cgroup.
while IFS=: read -r _ controllers path; do
  case $controllers:$path in
    memory:*/step_batch*) memory_cgroup=/sys/fs/cgroup/memory$path oom_file=memory.oom_control ;;
    *cpuacct*:*/step_batch*) cpuacct_cgroup=/sys/fs/cgroup/cpuacct$path ;;
    :*/step_batch*) unified_cgroup=/sys/fs/cgroup$path ;;
  esac
done </proc/self/cgroup
: "${{memory_cgroup:=$unified_cgroup}}" "${{oom_file:=memory.events}}"

# The counters include the job's earlier calls.
read_counters() {{
  cpu_time= oom_kills=
  while read -r name value; do [ "$name" != usage_usec ] || cpu_time=$value; done <"$unified_cgroup/cpu.stat"
  read -r value <"$cpuacct_cgroup/cpuacct.usage" && cpu_time=$((value / 1000))
  while read -r name value; do [ "$name" != oom_kill ] || oom_kills=$value; done <"$memory_cgroup/$oom_file"
}} 2>/dev/null

# The cgroup's peak usage includes the page cache, so memory.stat is sampled instead.
sample_memory() {{
  peak_bytes=0 sample_count=0 interval=0.25
  trap '[ $sample_count -lt 3 ] || echo peak $peak_bytes >>events' EXIT
  trap 'kill $!; exit' TERM
  while sleep $interval & wait $!; kill -0 $container_pid; do
    used_bytes=0
    while read -r name bytes; do
      case $name in anon | rss | shmem) used_bytes=$((used_bytes + bytes)) ;; esac
    done <"$memory_cgroup/memory.stat"
    peak_bytes=$((used_bytes > peak_bytes ? used_bytes : peak_bytes))
    [ $((sample_count += 1)) -lt 120 ] || interval=1
  done
}} >/dev/null 2>&1

# A disk is full if less than 1% and less than 1 MiB are free. Descriptor 7 is the container's root directory.
check_disks() {{
  set -- $(stat -f -c '%a %b %S' . {writable_mounts} ${{has_root:+/proc/self/fd/7}})
  while [ $# -ge 3 ]; do
    [ $(($1 * 100 >= $2 || $1 * $3 >= 1048576)) = 1 ] || was_full=1
    shift 3
  done
}}
# A FUSE file system hides its size from other user namespaces, so this opens the directory that stores its writes.
open_container_root() {{
  read -r name </proc/$1/comm || return
  path=
  [ "$name" != fuse-overlayfs ] || path=$(grep -aoz 'upperdir=[^,]*' /proc/$1/cmdline | tr -d '\\0')
  path=/proc/$1/root${{path#upperdir=}}
  [ "$path" -ef / ] || case $(stat -f -c %T "$path/") in
    overlayfs | tmpfs) command exec 7<"$path" && has_root=1 && return ;;
  esac
  for file in /proc/$1/task/*/children; do
    pids= && read -r pids <"$file"
    for pid in $pids; do open_container_root $pid && return; done
  done
  return 1
}}

# The driver may not be watching, and it cannot see the node's own disks.
sample_disks() {{
  was_full= has_root= has_ended= attempt_count=0
  trap 'has_ended=1; kill $!' TERM
  while [ -z "$has_ended$was_full" ] && kill -0 $container_pid; do
    interval=1
    [ "$has_root" ] || open_container_root $container_pid || [ $((attempt_count += 1)) -gt 500 ] || interval=0.02
    [ $interval != 1 ] || check_disks
    [ "$has_ended" ] || {{ sleep $interval & wait $!; }}
  done
  trap '' TERM
  check_disks
  [ -z "$was_full" ] || echo disk_full >>events
}} >/dev/null 2>&1

# The driver writes to `control` to cancel one call of a job, and updates its mtime while it waits for the call.
monitor_workspace() {{
  seconds=0
  trap 'kill $!; exit' TERM
  while sleep {monitor_seconds} & wait $!; kill -0 $container_pid; do
    read -r control <control && [ "$control" = cancel ] && kill $$
    [ $(((seconds += {monitor_seconds}) % 3600)) != 0 ] || {abandonment_check}
  done
}} >/dev/null 2>&1

# A path outside the shared file system may refer to a different file on this node.
elapsed_seconds=0
while [ -s sources ]; do
  actual=$(xargs -0r stat -c '%s %Y %n' <sources 2>&1)
  [ "$actual" != "$(cat expected)" ] || break
  if [ $((elapsed_seconds += 1)) -gt {timeout_seconds} ]; then
    printf '%s\\n' "$actual" | grep -avxFf expected >&2
    echo input_mismatch >>events
    exit 1
  fi
  sleep 1
done

{gpu_setup}
read_counters
initial_cpu_time=$cpu_time initial_oom_kills=$oom_kills
echo started >>events
{command} &
container_pid=$!
sample_disks & disk_sampler_pid=$!
if [ -r "$memory_cgroup/memory.stat" ]; then sample_memory & sampler_pid=$!; fi
if {is_monitored}; then monitor_workspace & monitor_pid=$!; fi
wait $container_pid 2>/dev/null
exit_code=$?
{{ kill $sampler_pid $monitor_pid $disk_sampler_pid; wait; }} 2>/dev/null
container_pid= sampler_pid= monitor_pid= disk_sampler_pid=
read_counters
[ -z "$cpu_time" ] || echo cpu $((cpu_time - initial_cpu_time)) >>events
[ -z "$oom_kills" ] || echo oom_kills $((oom_kills - initial_oom_kills)) >>events
[ $exit_code -le 128 ] || kill_fuse_helpers
{secret_removal}
find stdout stderr inputs outputs -printf '%y %s %p\\0' >>listing 2>/dev/null
echo exited $exit_code $(wc -c <listing) >>events
exit $exit_code
"""


def format_batch_script(workspaces_by_job: Sequence[Sequence[str]], *, is_packed: bool) -> str:
    """Return the script of one job, or of a job array with an element for each item of `workspaces_by_job`."""
    cases = "".join(f"  {index}) set -- {shlex.join(roots)} ;;\n" for index, roots in enumerate(workspaces_by_job))
    body = _PACKED_CALLS_BODY if is_packed else _SINGLE_CALL_BODY
    return f"#!/bin/sh\ncase ${{SLURM_ARRAY_TASK_ID:-0}} in\n{cases}esac\n{body}"


def write_run_script(
    request: Request, workspace: Workspace, command: Command, file_wait_seconds: float, *, has_time_limit: bool
) -> None:
    """Write the script `run`, and the files that it reads, in `workspace`."""
    root, is_detached = workspace.root, bool(request.job_key)
    is_packed = request.backend_options.get("calls_per_job", 1) > 1
    input_paths = list(filter(os.path.isfile, workspace.mount_points.values()))
    Path(root, "sources").write_bytes(os.fsencode("".join(f"{path}\0" for path in input_paths)))
    if input_paths:
        Path(root, "expected").write_bytes(os.fsencode("".join(map(_format_stat_line, input_paths))))
    gpu_export = f'export {command.mark_prefix}CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"'
    abandonment_check = f'[ -z "$(find control -mmin +{ABANDONED_JOB_SECONDS // 60})" ] || kill $$'
    script = _RUN_TEMPLATE.format(
        workspace_root=shlex.quote(root),
        timeout_seconds=math.floor(file_wait_seconds),
        gpu_setup=f'[ -z "$CUDA_VISIBLE_DEVICES" ] || {gpu_export}' if request.options.resources.accelerator else "",
        command=shlex.join(command.argv),
        is_monitored="true" if is_detached or is_packed else "false",
        monitor_seconds=1 if is_packed else 10,
        writable_mounts=shlex.join(list_writable_mounts(request.options)),
        abandonment_check=abandonment_check if is_detached and not has_time_limit else ":",
        # The workspace of a detached job may stay for weeks. Apptainer's startup scripts have the variables.
        secret_removal="rm -f secret-* ./*-dunnage.sh" if is_detached and request.secrets else "",
    )
    Path(root, "run").write_bytes(os.fsencode(script))


def _format_stat_line(path: str) -> str:
    """Return the line that the script's `stat` command prints for the same file."""
    stat_result = os.stat(path)
    return f"{stat_result.st_size} {stat_result.st_mtime_ns // 10**9} {path}\n"
