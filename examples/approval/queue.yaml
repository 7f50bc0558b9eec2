# A queue whose gangs each need a person's approval. approve.py gives it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: approval
  annotations:
    gangline.io/check-timeout: 8h
spec:
  controllerName: example.com/approval
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: approved
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: approved
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: approval
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: approved
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 16}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: approved
  namespace: default
spec:
  clusterQueue: approved
