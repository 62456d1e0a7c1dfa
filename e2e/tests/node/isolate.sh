#!/usr/bin/env bash
# Runs a command in network, mount and PID namespaces of its own, prepared for a kubelet.
# Every process, mount and interface that it makes ends with it.
# Usage: isolate.sh COMMAND...
set -euo pipefail

if [ $$ != 1 ]; then
    exec unshare --net --mount --pid --uts --fork --kill-child --mount-proc bash "$0" "$@"
fi

hostname node
for folder in /run /var/log /var/lib/{cni,containerd,kubelet}; do mount --mkdir -t tmpfs tmpfs "$folder"; done
mount --make-rshared /

# The kubelet sets these for the whole machine. Give it copies to write to.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    [ -e "/proc/sys/$setting" ] || continue
    copy=$(mktemp -p /run)
    cat "/proc/sys/$setting" > "$copy"
    mount --bind "$copy" "/proc/sys/$setting"
done

# The pods' gateway, and the address of the `kubernetes` Service, since no kube-proxy runs.
ip link set lo up
# A bridge without an address of its own takes its lowest port's, and a change of that cuts the pods off for a minute.
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip link set cni0 up
ip address add "$NODE_ADDRESS/24" dev cni0
ip address add "$SERVICE_ADDRESS/32" dev lo

# No exec: this shell stays as the namespace's init, and reaps the containers' orphans.
"$@" &
wait $!
