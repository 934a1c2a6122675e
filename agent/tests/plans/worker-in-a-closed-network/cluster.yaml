apiVersion: keelson/v1
name: prod.k8s.local
cloud: none
kubernetes: {version: 1.34.3}
network: {pods: "10.244.0.0/16,fd00:244::/56", services: "10.96.0.0/12,fd00:96::/112"}
host: {installDir: /var/opt/keelson, swap: allow}
proxy: {url: "http://proxy.example:3128", noProxy: [.corp.example, 172.16.0.0/12]}
registries:
  docker.io: {mirrors: ["https://second.example", "https://harbor.example/v2/hub"]}
groups:
  masters: {role: control-plane}
  workers:
    role: worker
    taints: ["dedicated=web:NoSchedule"]
    volumes: [{name: containers, path: /var/lib/containerd, device: /dev/vdb}]
    components: {kubelet: {config: {maxPods: 30}}}
components:
  kubelet: {config: {maxPods: 60, authentication: {webhook: {cacheTTL: 1m}}}}
files:
  - {path: /etc/motd, content: "hello\n", groups: [workers]}
  - {path: /etc/masters-only, content: "no\n", groups: [masters]}
