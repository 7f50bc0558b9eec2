apiVersion: v2
name: gangline
description: Admits GPU jobs to a Kubernetes cluster whole or not at all.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
