# Who did what. The first rule that matches decides. No body is logged but those of changes to RBAC.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  - level: None
    nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", /version]
  - level: None
    users: ["system:apiserver"]

  # Ways to a credential or into a container, whoever takes them.
  - level: Metadata
    resources:
      - group: ""
        resources:
          [secrets, serviceaccounts/token, pods/exec, pods/attach, pods/portforward, pods/proxy, nodes/proxy]

  # The reads and heartbeats of the cluster's own programs, which are nearly all of its requests.
  - level: None
    verbs: [get, list, watch]
    users: &programs ["system:kube-controller-manager", "system:kube-scheduler", "system:kube-proxy", keelson]
  - level: None
    verbs: [get, list, watch]
    userGroups: &groups ["system:nodes", "system:serviceaccounts:kube-system"]
  - level: None
    users: *programs
    resources: &routine
      - {group: "", resources: [events, nodes/status, pods/status]}
      - {group: events.k8s.io}
      - {group: authentication.k8s.io, resources: [tokenreviews]}
      - {group: authorization.k8s.io, resources: [subjectaccessreviews]}
  - level: None
    userGroups: *groups
    resources: *routine
  # Every kubelet, and every controller that elects a leader, renews a Lease each few seconds.
  - level: None
    verbs: [get, update, patch]
    userGroups: ["system:nodes", "system:serviceaccounts"]
    resources: &leases [{group: coordination.k8s.io, resources: [leases]}]
  - level: None
    users: *programs
    resources: *leases
  # Each master tells the workers twice a minute that it keeps their routes.
  - level: None
    users: [keelson]
    namespaces: [keelson-routes]
    resources: [{group: "", resources: [configmaps], resourceNames: [heartbeat]}]

  - level: Request
    verbs: [create, update, patch, delete, deletecollection]
    resources: [{group: rbac.authorization.k8s.io}]
  - level: Metadata
