apiVersion: keelson/v1
name: test.k8s.local
cloud: openstack
kubernetes: {version: 1.34.3}
etcd: {members: [a]}
openstack:
  metadata: http://127.0.0.1:1
  network: private
  ignoreVolumeZones: true
  podsReachMetadata: true
  cloudController: {image: registry.example/controller:v1.34.1}
  cinderCsi: {image: registry.example/cinder-csi-plugin:v1.34.1}
  cloudConf:
    LoadBalancer: {enabled: true}
    Networking: {internal-network-name: [a, b]}
network: {pods: 10.200.0.0/16, services: 10.100.0.0/16, nodes: 10.77.0.0/24, cni: vxlan}
api: {names: [localhost]}
gossip: {seeds: [127.0.0.1]}
ports: {api: 1, gossip: 7480, join: 7481, vxlan: 4789, apiProxy: 7482, metrics: 7483}
groups:
  masters: {role: control-plane}
  workers:
    role: worker
    labels: {tier: web}
    taints: [dedicated=web:NoSchedule, {key: example.com/slow, effect: NoExecute}]
    volumes: [{name: containerd, path: /var/lib/containerd, device: /dev/vdc}]
    components:
      kubelet: {config: {maxPods: 20}}
assets:
  kubelet:
    urls: [http://127.0.0.1:1/kubelet]
    sha256: "2ad870ad8534b0060053fae12b24bd7983ca093ab445e1f8effb52b5cf0690d7"
  kubectl:
    urls: [http://127.0.0.1:1/kubectl]
    sha256: "2b517868691cbf8eb1d628969c6233f8d82ea30397e9ccac92d5cf680e8ea83a"
  kube-proxy:
    urls: [http://127.0.0.1:1/kube-proxy]
    sha256: "0ce1b5dd2ecfbd9f83086f74545a3d4289d636254c23969f3ca88b5b7fe48558"
  kube-apiserver:
    urls: [http://127.0.0.1:1/kube-apiserver]
    sha256: "05062aeefc3ba1cd7cf8cbd5c8a69f03655f3b034c35a61f3e2fddc20993e5bb"
  kube-controller-manager:
    urls: [http://127.0.0.1:1/kube-controller-manager]
    sha256: "ad5d27036dbfc02ba7b512ff7e3b924e38702a2366ca0dc2628de195ef8d77d9"
  kube-scheduler:
    urls: [http://127.0.0.1:1/kube-scheduler]
    sha256: "2a1ceda5d5bb23ff2c63c7a0fbd955bb5d4efa7446a0bf7170fbd07db63d86fa"
  etcd:
    urls: [http://127.0.0.1:1/etcd-v3.5.16-linux-amd64.tar.gz]
    sha256: "d64de83d3b088d9b4dfd4f5443dede6c3847cc3adb88e8a8e469cfbb05a1b2a8"
  containerd:
    urls: [http://127.0.0.1:1/containerd-1.7.24-linux-amd64.tar.gz]
    sha256: "f1a26fbd045e95ae3396835b9ced94427a92a69e7e762a254af053929581c91e"
  runc:
    urls: [http://127.0.0.1:1/runc]
    sha256: "9a87d5bcdd630ec420ec56a6c21b70aa6960edcefe1cf4bb181cee290bdd6b98"
  cni-plugins:
    urls: [http://127.0.0.1:1/cni-plugins-linux-amd64-v1.1.1.tar.gz]
    sha256: "f99feafbd90277d5ee428fef202a209b608f6961aeb9bb06c44be29490f6dc17"
  keelson:
    amd64: {urls: [http://127.0.0.1:1/keelson-linux-amd64], sha256: "60b26c52dc513ff75a4422510b90d5183cf1cdbb42d64c93b30e873e932d1005"}
    arm64: {urls: [http://127.0.0.1:1/keelson-linux-arm64], sha256: "3333333333333333333333333333333333333333333333333333333333333333"}
images: [{urls: [http://127.0.0.1:1/pause.tar], sha256: "1111111111111111111111111111111111111111111111111111111111111111"}]
dns: {image: registry.example/coredns:v1.12.1, replicas: 3}
addons: [{name: metrics-server, urls: [http://127.0.0.1:1/metrics-server.yaml], sha256: "2222222222222222222222222222222222222222222222222222222222222222"}]
components:
  containerd: {config: {plugins: {io.containerd.grpc.v1.cri: {sandbox_image: localhost/pause:3.10.1}}}}
  etcd: {flags: {snapshot-count: "9000"}}
  kube-apiserver: {flags: {v: "1"}}
  kube-controller-manager: {flags: {v: "1"}}
  kube-scheduler: {config: {parallelism: 8}}
  kube-proxy: {config: {conntrack: {maxPerCore: 0}}}
  kubelet: {config: {maxPods: 60}, flags: {v: "2"}}
files: [{path: /etc/motd, content: "hello\n", mode: "0664", groups: [workers]}]
host: {installDir: /var/opt/keelson, swap: allow}
certificates: {lifetime: 90d}
drift: {action: mend, interval: 90m}
updates: {start: manual, workers: 3, drain: always, timeout: 20m}
backups: {interval: 6h, keep: 8, keepDays: 3, store: s3://backups/test}
proxy: {url: http://127.0.0.1:1, noProxy: [.corp.example, 10.0.0.0/8]}
trust: {certificates: [corp-ca.pem]}
registries:
  registry.example: {mirrors: [https://mirror.example]}
