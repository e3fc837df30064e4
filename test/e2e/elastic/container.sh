#!/bin/bash
# Lays out a container's files and starts its command. container.ts runs it in new mount, PID and UTS namespaces.
#
#   container.sh DIRECTORY LAYERS ro|rw HOSTNAME [SOURCE TARGET ro|rw]... -- --userspec=UID:GID --groups=GID COMMAND...
set -euo pipefail
directory=$1 layers=$2 mode=$3 root=$1/root
hostname "$4"
shift 4

mkdir -p "$directory"/{root,upper,work}
mount -t overlay -o "lowerdir=$layers,upperdir=$directory/upper,workdir=$directory/work" overlay "$root"
mount -t proc proc "$root/proc"
bound=()
while [[ $1 != -- ]]; do
  if [[ -d $1 ]]; then mkdir -p "$root$2"; elif [[ ! -e $root$2 ]]; then install -D /dev/null "$root$2"; fi
  mount --bind "$1" "$root$2"
  [[ $3 == rw ]] || bound+=("$root$2")
  shift 3
done
[[ $mode == rw ]] || bound+=("$root")
for path in "${bound[@]}"; do mount -o remount,bind,ro "$path"; done
# The change of user clears the signal by which the container ends with its parent.
exec chroot "$2" "$3" "$root" setpriv --pdeathsig=KILL "${@:4}"
