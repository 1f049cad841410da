apiVersion: v2
name: tidemark
description: A Kubernetes autoscaler that records why each machine exists before it acts
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [autoscaling, cluster-autoscaler, cluster-api]
