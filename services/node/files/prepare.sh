#!/usr/bin/env bash
# Makes a container fit to be a node. It runs at each start, and changes nothing outside the container.
set -euo pipefail

# Volumes' mounts have to reach pods.
mount --make-rshared /

# /var is a volume, which starts empty.
mkdir -p /var/tmp /run/lock /run/berth/sysctl
ln -sfn /run /var/run

# Docker mounts the container's own cgroups read-only. The kubelet makes one for each pod below them.
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
  mount -o remount,bind,rw /sys/fs/cgroup
  # In cgroup v2, a cgroup that hands controllers to its children may hold no process itself.
  mkdir -p /sys/fs/cgroup/system
  mapfile -t processes </sys/fs/cgroup/cgroup.procs
  for process in "${processes[@]}"; do echo "$process" >/sys/fs/cgroup/system/cgroup.procs; done
  read -ra controllers </sys/fs/cgroup/cgroup.controllers
  echo "${controllers[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
else
  findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET | while read -r hierarchy; do
    mount -o remount,bind,rw "$hierarchy"
  done
fi

# /proc/sys stays read-only, because most of it is the host's. The network's settings are each namespace's own.
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
echo 1 >/proc/sys/net/ipv4/ip_forward

# The kubelet would set these for the whole machine, and does not start if it cannot. So it is shown what it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  path=/proc/sys/${setting%=*}
  [[ -e $path ]] || continue
  echo "${setting#*=}" >"/run/berth/sysctl/${path##*/}"
  mount --bind "/run/berth/sysctl/${path##*/}" "$path"
done

# The kubelet has to open the kernel's log, which is the host's.
ln -sf /dev/null /dev/kmsg
