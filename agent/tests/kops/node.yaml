# A worker's nodeupconfig.yaml, in kOps' shape. Tests put in real assets and keys where they need them.
ClusterName: lab.k8s.local
KubernetesVersion: 1.34.3
usesNoneDNS: true
usesLegacyGossip: false
Assets:
  amd64: &assets
  - 1111111111111111111111111111111111111111111111111111111111111111@https://files.test/kubelet
  - 2222222222222222222222222222222222222222222222222222222222222222@https://files.test/kubectl
  - 3333333333333333333333333333333333333333333333333333333333333333@https://files.test/containerd-2.2.4.tar.gz
  - 4444444444444444444444444444444444444444444444444444444444444444@https://files.test/runc.amd64
  - 5555555555555555555555555555555555555555555555555555555555555555@https://files.test/kops/1.35.2/protokube
  - 6666666666666666666666666666666666666666666666666666666666666666@https://files.test/kops/1.35.2/channels
  arm64: *assets
CAs: {}
KeypairIDs: {kubernetes-ca: "7000000000000000000000000001"}
Hooks:
- null
- - name: early
    before: [kubelet.service]
    manifest: |
      Type=oneshot
      ExecStart=/bin/sh -c 'systemctl is-active kubelet >>/var/log/early.log; true'
KubeProxy: {clusterCIDR: 100.96.0.0/11, cpuRequest: 100m, image: localhost/lab/kube-proxy:1, logLevel: 2}
KubeletConfig:
  anonymousAuth: false
  cgroupDriver: systemd
  cloudProvider: external
  clusterDNS: 100.64.0.10
  clusterDomain: cluster.local
  kubeconfigPath: /var/lib/kubelet/kubeconfig
  nodeLabels: {node-role.kubernetes.io/node: ""}
  podManifestPath: /etc/kubernetes/manifests
  protectKernelDefaults: true
Networking: {nonMasqueradeCIDR: 100.64.0.0/10, serviceClusterIPRange: 100.64.0.0/13}
Openstack:
  blockStorage: {bs-version: v3, ignore-volume-az: true}
UpdatePolicy: automatic
containerdConfig: {logLevel: info, sandboxImage: localhost/lab/pause:3.10.1, version: 2.2.4}
