#!/bin/bash
# Stands in for kube-bench. If its pod has what the real one needs, it prints what that printed for a worker node.
fail() {
  echo "$*" >&2
  exit 1
}

[[ $* =~ ^'run --targets=node --json --version=1.'[0-9]+$ ]] || fail "Other arguments: $*"
grep -qsx kubelet /proc/[0-9]*/comm || fail "The host's kubelet is not among the processes"
for path in /etc/kubernetes /etc/systemd /var/lib/kubelet /usr/local/mount-from-host/bin; do
  [[ $(findmnt --noheadings --output=OPTIONS "$path") == ro,* ]] || fail "$path is not mounted read-only"
done
[[ -n $(ls /var/lib/kubelet/pods) ]] || fail "The kubelet's files cannot be read"
[[ ! -e /var/run/secrets/kubernetes.io ]] || fail 'A token is mounted'

while [[ -e /var/lib/kubelet/hold ]]; do sleep 0.2; done
cat /usr/local/bin/recorded.json
