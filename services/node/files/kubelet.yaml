# What is the same on every node. The agent adds the node's certificate, its memory and the DNS address.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDomain: cluster.local
cgroupDriver: cgroupfs
# The node itself runs without seccomp, so its pods have no profile to inherit.
seccompDefault: true
# One pod must not use up the host's process ids.
podPidsLimit: 4096
# Swap and the disk are the host's. Evicting pods or deleting loaded images would not make room for long.
failSwapOn: false
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
# A container may neither lower its OOM score nor raise its limits.
oomScoreAdj: 0
maxOpenFiles: 20000
serializeImagePulls: false
enableProfilingHandler: false
