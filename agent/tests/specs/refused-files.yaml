apiVersion: keelson/v1
name: demo
kubernetes: {version: 1.34.3}
groups:
  masters: {role: control-plane}
host: {installDir: /var/lib/etcd/bin}
files:
  - {path: etc/motd, content: x, mode: rw-r--r--}
  - {path: /etc/motd, content: x, mode: 420}
  - {path: /etc//motd, content: x, groups: masters}
  - {path: /etc/motd/inner, content: x, mode: "0888"}
  - {path: /etc/issue, groups: [master]}
  - {path: /tmp/../etc/hosts, content: x}
  - {path: /etc/hosts, content: x}
  - {path: /etc/kubernetes/pki/ca.crt, content: x}
  - {path: /var/lib, content: x}
  - {path: /opt/keelson/bin/kubelet, content: x}
  - {path: /etc/systemd/system/kubelet.service, content: x}
  - {path: /proc/sys/vm/swappiness, content: x}
  - {path: /etc/cron.d/, content: {a: b}}
  - /etc/plain
  - {path: /opt/cni/bin/bridge, content: x}
  - {path: /etc/kubernetes/encryption.yaml, content: x}
  - {path: /etc/systemd/system/keelson-api-proxy.service, content: x}
  - {path: /etc/containerd/config.toml, content: x}
  - {path: /etc/systemd/system/swap.target, content: x}
  - {path: /etc/kubernetes/manifests, content: x}
