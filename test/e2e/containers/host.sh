#!/bin/bash
# The namespaces and cgroups of a host. host.ts says what a host is, and is the only caller.
#
#   host.sh up DIRECTORY               makes them, prints the id of their first process, and removes them when its input ends
#   host.sh exec DIRECTORY COMMAND...  runs a command in them
set -euo pipefail
verb=$1 directory=$2

is_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# With v1 they are children of the caller's, whose limits so go on applying. With v2 a cgroup that has processes can give
# no controller to a child, so the host's is a sibling.
cgroups() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    if is_cgroup_v2; then path=$(dirname "$path"); else path=/${controllers:-unified}$path; fi
    echo "/sys/fs/cgroup${path/name=/}/$(basename "$directory")"
  done </proc/self/cgroup
}

join_cgroups() {
  local cgroup
  while read -r cgroup; do echo $BASHPID >"$cgroup${1:-}/cgroup.procs"; done <"$directory/cgroups"
}

remove_cgroups() {
  for cgroup in "${own[@]}"; do
    # The kernel takes a moment to end the last processes.
    while [[ -d $cgroup ]]; do find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1; done
  done
}

# Shows the host its own cgroups as the roots.
mount_sys() {
  local hierarchies version=1
  hierarchies=$(cut -d : -f 2 /proc/self/cgroup)
  is_cgroup_v2 && version=2
  umount --recursive --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  if ((version == 2)); then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/daemons
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  mount --mkdir -t cgroup2 cgroup2 /sys/fs/cgroup/unified
  for hierarchy in $hierarchies; do
    mount --mkdir -t cgroup -o "${hierarchy/name=/none,name=}" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
  done
}

# Covers every place where a daemon would write to the machine.
cover_machine() {
  for path in /var/lib /var/log; do
    mkdir -p "$directory/root$path"
    mount --bind "$directory/root$path" $path
  done
  mount -t tmpfs tmpfs /run
  for path in /etc /opt; do
    mkdir -p "$directory$path"/{upper,work}
    mount -t overlay -o "lowerdir=$path,upperdir=$directory$path/upper,workdir=$directory$path/work" overlay $path
  done
  rm -f /etc/hosts /etc/resolv.conf
  echo '127.0.0.1 localhost host' >/etc/hosts
  echo 'nameserver 10.0.2.3' >/etc/resolv.conf

  # Only net/ belongs to the namespace. The kubelet insists on setting six other values, so it gets plain files.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  for name in kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}} vm/{overcommit_memory,panic_on_oom}; do
    cat "/proc/sys/$name" >"/run/${name//\//.}"
    mount --bind "/run/${name//\//.}" "/proc/sys/$name"
  done
}

case $verb in
up)
  # The directory may be gone by the time that they are removed.
  mapfile -t own < <(cgroups | tee "$directory/cgroups")
  trap remove_cgroups EXIT
  # A message to a caller that has died must not end the clean-up.
  trap '' PIPE
  for cgroup in "${own[@]}"; do
    mkdir "$cgroup"
    if [[ $cgroup == */cpuset/* ]]; then for name in cpus mems; do cat "$cgroup/../cpuset.$name" >"$cgroup/cpuset.$name"; done; fi
  done
  (
    join_cgroups
    exec unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc "$0" init "$directory"
  ) &
  trap "kill -KILL $! || true; remove_cgroups" EXIT
  until [[ -e $directory/is-up ]]; do kill -0 $! && sleep 0.05 || exit 1; done
  tr -d ' ' <"/proc/$!/task/$!/children" >"$directory/pid"
  if is_cgroup_v2; then
    for pid in $! "$(<"$directory/pid")"; do echo "$pid" >"$cgroup/daemons/cgroup.procs"; done
    sed 's/\</+/g' "$cgroup/cgroup.controllers" >"$cgroup/cgroup.subtree_control"
  fi
  cat "$directory/pid"
  read -r _ || true
  ;;
init)
  mount_sys
  cover_machine
  mount --make-rshared /
  hostname host
  ip link set lo up
  : >"$directory/is-up"
  exec catatonit -P
  ;;
exec)
  if is_cgroup_v2; then join_cgroups /daemons; else join_cgroups; fi
  exec nsenter --target "$(<"$directory/pid")" --net --mount --pid --cgroup --uts --ipc --wdns="$PWD" "${@:3}"
  ;;
esac
