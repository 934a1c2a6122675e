apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
assets:
  kubelet: &sound {urls: [https://a.example/x], sha256: 91ab000000000000000000000000000000000000000000000000000000005f2c}
  kubectl: {urls: [https://a.example/x]}
  kube-proxy: {url: https://a.example/x, sha256: 5f2c}
  kube-apiserver: {urls: [], sha256: 5f2c...}
  kube-controller-manager: {<<: *sound, arm64: *sound}
  kube-scheduler: {adm64: *sound}
  etcd: https://a.example/etcd.tar.gz
  containerd:
    <<: *sound
    urls:
      - ftp://a.example/x
      - /srv/x
      - file://srv/x
      - https://a.example/x https://b.example/x
      - https://me:hunter2@a.example/x
      - https://$MIRROR/x
      -
  cni: *sound
