# shellcheck shell=bash
# What a host needs before kubeadm can run. The caller's arguments are MIRROR MASTER ARCHIVE...

MIRROR=$1 MASTER=$2 ARCHIVES=("${@:3}")
TOKEN=lab000.0123456789abcdef
export MASTER TOKEN

# fetch PATH...: from the mirror into this folder, verified.
fetch() {
  local path
  for path; do
    curl -fsS -O "$MIRROR/$path" -O "$MIRROR/$path.sha256"
    sha256sum --quiet --check "${path##*/}.sha256"
  done
}

# There is no registry to pull from.
import_images() {
  local path
  fetch "$@"
  for path; do ctr --namespace k8s.io images import "${path##*/}"; done
}

install_node() {
  local archive into
  mkdir -p /var/cache/assets /opt/cni/bin
  cd /var/cache/assets || exit
  fetch assets/{runc,kubelet,kubectl,kube-proxy} kubeadm/kubeadm
  chmod +x runc kubelet kubectl kube-proxy kubeadm
  mv runc kubelet kubectl kube-proxy kubeadm /usr/local/bin
  for archive in "${ARCHIVES[@]}"; do
    case $archive in
      containerd-*) into=/usr/local ;;
      cni-plugins-*) into=/opt/cni/bin ;;
      *) continue ;;
    esac
    fetch "assets/$archive"
    tar -xf "$archive" -C "$into"
  done
  install -Dm644 /kubeadm/containerd.toml /etc/containerd/config.toml
  install -Dm644 -t /etc/cni/net.d /kubeadm/10-bridge.conflist
  install -m644 -t /etc/systemd/system /kubeadm/*.service
  sysctl -q net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  systemctl enable containerd kubelet
  systemctl start containerd
  import_images assets/{pause,busybox}.tar
}
