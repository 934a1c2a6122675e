# shellcheck shell=bash
# Run in a host when a test has failed: prints what explains most failures.
set +e
exec 2>&1

section() {
  echo "---- $*"
  timeout 20 "$@"
}

section tail -n 15 /var/log/cloud-init-output.log
section systemctl --no-pager --failed
section cat /etc/hosts
command -v keelson >/dev/null || exit 0
section keelson status
[[ ! -e /etc/systemd/system/etcd.service ]] || section keelson rollout status | head -n 20
section journalctl --no-pager --no-hostname -n 60 -u keelson -u keelson-update
for unit in etcd kube-apiserver kube-controller-manager kube-scheduler containerd kubelet kube-proxy; do
  [[ -e /etc/systemd/system/$unit.service ]] || continue
  section journalctl --no-pager --no-hostname -n 8 -u "$unit" | cut -c1-400
done
