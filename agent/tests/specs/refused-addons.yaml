apiVersion: keelson/v1
name: prod.k8s.local
cloud: none
kubernetes: {version: 1.34.3}
groups: {masters: {role: control-plane}}
dns: {image: "https://registry.example/coredns", replicas: 0}
openstack:
  cloudController: true
  cinderCsi: {enabled: false, image: "a\"\nkind: Secret"}
  cloudConf:
    Global: {password: hunter2}
    LoadBalancer: {"enabled = true": x, lb-method: "a\nb", subnet-id: }
addons:
  - {name: twice, urls: https://a.example/a.yaml}
  - {name: twice, urls: https://a.example/b.yaml, sha256: "1111111111111111111111111111111111111111111111111111111111111111"}
  - https://a.example/c.yaml
