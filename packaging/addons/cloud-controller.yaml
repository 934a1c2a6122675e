apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "keelson:cloud-controller"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [update, patch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, update, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cloud-controller-manager], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "keelson:cloud-controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:cloud-controller"}
subjects: [{kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}]
---
# Its own HTTPS port reads the API's client CAs at start.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "keelson:cloud-controller", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: openstack-cloud-controller-manager, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: openstack-cloud-controller-manager}}
  template:
    metadata:
      labels: {k8s-app: openstack-cloud-controller-manager}
      annotations: {keelson/settings: "@SETTINGS@"}
    spec:
      serviceAccountName: cloud-controller-manager
      priorityClassName: system-node-critical
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      # Every other pod waits for this one, so it waits for no taint, no pod network and no CoreDNS.
      tolerations: [{operator: Exists}]
      hostNetwork: true
      dnsPolicy: Default
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: controller
          image: "@IMAGE@"
          imagePullPolicy: IfNotPresent
          command:
            - /bin/openstack-cloud-controller-manager
            - --cloud-provider=openstack
            - --cloud-config=/etc/cloud/cloud.conf
            - --cluster-name=@CLUSTER@
            - --configure-cloud-routes=false
            - --use-service-account-credentials=false
            - --bind-address=127.0.0.1
          # Go reads this folder beside the image's own bundle; cloud.conf's ca-file would replace that.
          env: [{name: SSL_CERT_DIR, value: /etc/cloud}]
          envFrom: [{secretRef: {name: cloud-proxy}}]
          resources: {requests: {cpu: 50m, memory: 64Mi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: cloud, mountPath: /etc/cloud, readOnly: true}]
      volumes: [{name: cloud, secret: {secretName: cloud-config}}]
