# Every node routes a Node's pod range to it, and NodeRestriction lets a kubelet write that field.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: keelson-pod-ranges}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE]}
  matchConditions:
    - {name: by-a-kubelet, expression: "'system:nodes' in request.userInfo.groups"}
  validations:
    - message: a node may not choose its own pod range
      reason: Forbidden
      # Once it is set, the API server itself lets nobody change it.
      expression: "!has(object.spec.podCIDRs) || (oldObject != null && has(oldObject.spec.podCIDRs))"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: keelson-pod-ranges}
spec:
  policyName: keelson-pod-ranges
  validationActions: [Deny]
