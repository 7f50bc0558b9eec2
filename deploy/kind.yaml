# Kubernetes 1.34 and 1.35 have MutatingAdmissionPolicy off. With it, Gangline needs no webhook.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
featureGates: {MutatingAdmissionPolicy: true}
runtimeConfig: {admissionregistration.k8s.io/v1beta1: "true"}
