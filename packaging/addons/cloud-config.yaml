# For the cloud controller and Cinder CSI's controller, which run on masters only.
apiVersion: v1
kind: Secret
metadata: {name: cloud-config, namespace: kube-system}
data:
  cloud.conf: "@CLOUD_CONF@"
  private-cas.crt: "@PRIVATE_CAS@"
---
apiVersion: v1
kind: Secret
metadata: {name: cloud-proxy, namespace: kube-system}
data:
  HTTP_PROXY: "@PROXY@"
  HTTPS_PROXY: "@PROXY@"
  NO_PROXY: "@NO_PROXY@"
