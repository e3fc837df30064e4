apiVersion: v2
name: longshore
description: Kubernetes controllers as functions on a queue
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhooks use match conditions. The suffix admits versions such as 1.30.2-eks-1.
kubeVersion: '>=1.30.0-0'
