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
if [[ -e /etc/kubernetes/admin.conf ]]; then
  kubectl=(kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 5s)
  section "${kubectl[@]}" get pods --all-namespaces --output wide | head -n 30
  section "${kubectl[@]}" events --all-namespaces --types Warning | tail -n 10 | cut -c1-400
fi
shopt -s nullglob
for log in /var/log/pods/kube-system_*/*/*.log; do section tail -n 8 "$log" | cut -c1-400; done
section journalctl --no-pager --no-hostname -n 60 -u keelson -u keelson-update
for unit in etcd kube-apiserver kube-controller-manager kube-scheduler containerd kubelet kube-proxy; do
  [[ -e /etc/systemd/system/$unit.service ]] || continue
  section journalctl --no-pager --no-hostname -n 8 -u "$unit" | cut -c1-400
done
