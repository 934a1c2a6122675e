# What this cluster should be. It holds no secrets, so keep it in git.
# `keelson check` validates it; docs/configuration.md describes every field.
apiVersion: keelson/v1
name: test.k8s.local
cloud: none
kubernetes: {version: 1.34.3}

# One member per master. With [a, b, c] the cluster outlives any one of them.
etcd: {members: [a]}

groups:
  masters: {role: control-plane}
  workers: {role: worker}

# Nodes install only bytes that match these hashes. Mirrors in `urls` are tried in order.
assets:
  keelson: {urls: [http://127.0.0.1:1/keelson], sha256: b6ffc8827c17efaad90cabedab62d8426632faa0094b4388e53a313c357e50ab}
  kubelet:
    urls: [http://127.0.0.1:1/kubelet]
    sha256: dcee6982108435d1ac89aeced7746bb52e8f6ae7042a7facf647151b7066da72
  kubectl:
    urls: [http://127.0.0.1:1/kubectl]
    sha256: 2069a62a376fa6ba5886181de6429eeb8ab99754ddb59ede226bc0d791a95bd3
  kube-proxy:
    urls: [http://127.0.0.1:1/kube-proxy]
    sha256: 80754ce682db5b24d9cd1f199592ab645142d739a6422d47890d55ee5e38f186
  kube-apiserver:
    urls: [http://127.0.0.1:1/kube-apiserver]
    sha256: 289f5ca4ca06ec88eb03a77a9effe9d6633449fc9095cef11b3d7a2528bceb3a
  kube-controller-manager:
    urls: [http://127.0.0.1:1/kube-controller-manager]
    sha256: 0985d7969322715a9dc23b22f9ab8e522d9eea4b491708da6d36f8c9a1573a80
  kube-scheduler:
    urls: [http://127.0.0.1:1/kube-scheduler]
    sha256: b72cea7f07404cd6ac5824f09a738c2d37f20428389c60964d8722964746834f
  etcd:
    urls: [http://127.0.0.1:1/etcd-v3.5.16-linux-amd64.tar.gz]
    sha256: 66eed237b704c89124fd39da47b0270a5f8012a22782dcfae3a9140f5cb98247
  containerd:
    urls: [http://127.0.0.1:1/containerd-1.7.24-linux-amd64.tar.gz]
    sha256: d1fb47c78a0c90926d8afbf77388c4e404aedaffe97f274f068866a6525209a0
  runc:
    urls: [http://127.0.0.1:1/runc]
    sha256: dd0fd05cfb3d5b9fa2bd830a5aaadffc6921487cdb6f465c0ba07bd990b15a4f
  cni-plugins:
    urls: [http://127.0.0.1:1/cni-plugins-linux-amd64-v1.1.1.tar.gz]
    sha256: 132976428b181309e7900a4111db5214d1ac58b731a31496a71f77a7d237c337
