# The least that a `services` condition in one namespace needs. docs/kubernetes.md has the rest.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tfsync
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tfsync
  namespace: default
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tfsync
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tfsync
subjects:
  - kind: ServiceAccount
    name: tfsync
    namespace: default
# Only a machine set needs the following: `nodes` to find its machines, `pods` to tell which are empty.
# ---
# apiVersion: rbac.authorization.k8s.io/v1
# kind: ClusterRole
# metadata:
#   name: tfsync-machines
# rules:
#   - apiGroups: [""]
#     resources: [nodes, pods]
#     verbs: [list, watch]
# ---
# apiVersion: rbac.authorization.k8s.io/v1
# kind: ClusterRoleBinding
# metadata:
#   name: tfsync-machines
# roleRef:
#   apiGroup: rbac.authorization.k8s.io
#   kind: ClusterRole
#   name: tfsync-machines
# subjects:
#   - kind: ServiceAccount
#     name: tfsync
#     namespace: default
