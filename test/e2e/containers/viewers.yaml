# Applied by the compose test and by the GitHub workflow.
apiVersion: rbacmanager.reactiveops.io/v1beta1
kind: RBACDefinition
metadata:
  name: viewers
rbacBindings:
  - name: auditors
    subjects: [{ kind: Group, name: auditors }]
    clusterRoleBindings: [{ clusterRole: view }]
