apiVersion: keelson/v1
name: prod.k8s.local
cloud: none                          # or openstack
kubernetes: {version: 1.34.3}
network:
  pods: 10.244.0.0/16
  services: 10.96.0.0/12
  nodes: 192.168.10.0/24
  cni: vxlan
api: {names: [api.example.com], loadBalancer: 192.168.10.5}
openstack: {metadata: http://192.0.2.1:8775}
etcd: {members: [a, b, c], device: /dev/disk/by-id/virtio-etcd}
gossip: {seeds: [192.168.10.11]}
ports: {api: 443}
groups:
  masters: {role: control-plane}
  workers: {role: worker, labels: {tier: web}, taints: []}
  storage:
    role: worker
    taints: [dedicated=storage:NoSchedule, {key: example.com/slow, effect: NoExecute}]
    volumes:
      - {name: containerd, path: /var/lib/containerd, device: "/dev/disk/by-path/pci-0000:00:07.0"}
    components:
      kubelet: {config: {maxPods: 20}}
images:
  - {urls: [https://a.example/pause.tar, file:///srv/pause.tar], sha256: 91ab000000000000000000000000000000000000000000000000000000005f2c}
  - arm64: {urls: [https://a.example/arm.tar], sha256: 91ab000000000000000000000000000000000000000000000000000000005f2c}
components:
  kubelet: {config: {maxPods: 60}, flags: {v: "2"}}
  kube-proxy: {config: {}}
  containerd:
    config:
      plugins:
        io.containerd.grpc.v1.cri: {sandbox_image: localhost/pause:3.10.1, restrict_oom_score_adj: true}
files:
  - {path: /etc/motd, content: "hello\n", mode: "0644", groups: [workers]}
  - path: /etc/motd
    groups: [masters]
    content: |
      two
      lines
host: {installDir: /var/opt/keelson, swap: allow}
proxy: {url: http://proxy.example:3128, noProxy: [.corp.example, 10.0.0.0/8]}
trust: {certificates: [corp-ca.pem]}
registries:
  docker.io: {mirrors: [https://mirror.example]}
