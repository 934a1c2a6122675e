# What cluster.yaml needs for the lab's hosts, which reach no registry and share the machine's kernel.
images:
  - {urls: ["@ASSETS@/pause.tar"], sha256: "@PAUSE@"}
  - {urls: ["@ASSETS@/busybox.tar"], sha256: "@BUSYBOX@"}
components:
  containerd:
    config:
      plugins:
        io.containerd.grpc.v1.cri:
          sandbox_image: localhost/lab/pause:3.10.1
          # From here on, for containers only. Without CAP_SYS_RESOURCE no process may lower its OOM score.
          restrict_oom_score_adj: true
  kubelet:
    config:
      # The disk is the machine's, and a collected image cannot be pulled again.
      evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
      imageGCHighThresholdPercent: 100
  kube-proxy:
    config:
      # The table's size belongs to the machine.
      conntrack: {maxPerCore: 0}
