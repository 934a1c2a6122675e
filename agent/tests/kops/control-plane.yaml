# What a control plane's nodeupconfig.yaml has beside node.yaml. Its store is swift://kops-state/lab.
APIServerConfig:
  API: {publicName: api.lab.test}
  ClusterDNSDomain: cluster.local
  ServiceAccountPublicKeys: to be replaced
  KubeAPIServer:
    image: localhost/lab/kube-apiserver:1
    allowPrivileged: true
    anonymousAuth: false
    authorizationMode: Node,RBAC
    enableAdmissionPlugins: [NodeRestriction]
    etcdServers: ["http://127.0.0.1:4001"]
    kubeletPreferredAddressTypes: [InternalIP]
    requestheaderAllowedNames: [aggregator]
    securePort: 443
    serviceAccountIssuer: https://api.internal.lab.k8s.local
    serviceClusterIPRange: 100.64.0.0/13
ControlPlaneConfig:
  KubeControllerManager:
    image: localhost/lab/kube-controller-manager:1
    leaderElection: {leaderElect: true}
    useServiceAccountCredentials: true
  KubeScheduler:
    image: localhost/lab/kube-scheduler:1
    leaderElection: {leaderElect: true}
EtcdClusterNames: [main]
CAs:
  apiserver-aggregator-ca: to be replaced
  etcd-clients-ca: to be replaced
  etcd-manager-ca-main: to be replaced
  etcd-peers-ca-main: to be replaced
  kubernetes-ca: to be replaced
KeypairIDs:
  apiserver-aggregator-ca: "7000000000000000000000000001"
  etcd-clients-ca: "7000000000000000000000000001"
  etcd-manager-ca-main: "7000000000000000000000000001"
  etcd-peers-ca-main: "7000000000000000000000000001"
  service-account: "7000000000000000000000000001"
channels: [swift://kops-state/lab/addons/bootstrap-channel.yaml]
configStore: {keypairs: swift://kops-state/lab/pki, secrets: swift://kops-state/lab/secrets}
etcdManifests: [swift://kops-state/lab/manifests/etcd/main-a.yaml]
staticManifests:
- {key: kube-apiserver-healthcheck, path: manifests/static/kube-apiserver-healthcheck.yaml}
