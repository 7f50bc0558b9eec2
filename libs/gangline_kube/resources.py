"""The resources that Gangline reads or writes, apart from third-party workload kinds."""

from gangline_kube.cluster import Resource

KUEUE_VERSION = "kueue.x-k8s.io/v1beta2"

JOBS = Resource("batch/v1", "Job", "jobs")
PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
EVENTS = Resource("v1", "Event", "events")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
PRIORITY_CLASSES = Resource(
    "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False
)
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "DeviceClass", "deviceclasses", namespaced=False)
RESOURCE_SLICES = Resource(
    "resource.k8s.io/v1", "ResourceSlice", "resourceslices", namespaced=False
)
# Kubernetes serves either version, both or none.
DEVICE_TAINT_RULES = tuple(
    Resource(f"resource.k8s.io/{version}", "DeviceTaintRule", "devicetaintrules", namespaced=False)
    for version in ("v1alpha3", "v1beta2")
)
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATES = Resource("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")

WORKLOADS = Resource(KUEUE_VERSION, "Workload", "workloads")
LOCAL_QUEUES = Resource(KUEUE_VERSION, "LocalQueue", "localqueues")
CLUSTER_QUEUES = Resource(KUEUE_VERSION, "ClusterQueue", "clusterqueues", namespaced=False)
COHORTS = Resource(KUEUE_VERSION, "Cohort", "cohorts", namespaced=False)
FLAVORS = Resource(KUEUE_VERSION, "ResourceFlavor", "resourceflavors", namespaced=False)
TOPOLOGIES = Resource(KUEUE_VERSION, "Topology", "topologies", namespaced=False)
WORKLOAD_PRIORITY_CLASSES = Resource(
    KUEUE_VERSION, "WorkloadPriorityClass", "workloadpriorityclasses", namespaced=False
)
BUDGETS = Resource("gangline.io/v1alpha1", "Budget", "budgets", namespaced=False)
QUOTA_BOOSTS = Resource("gangline.io/v1alpha1", "QuotaBoost", "quotaboosts", namespaced=False)
ADMISSION_CHECKS = Resource(KUEUE_VERSION, "AdmissionCheck", "admissionchecks", namespaced=False)
PROVISIONING_CONFIGS = Resource(
    KUEUE_VERSION, "ProvisioningRequestConfig", "provisioningrequestconfigs", namespaced=False
)
PROVISIONING_REQUESTS = Resource(
    "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests"
)
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
MACHINE_POOLS = Resource("gangline.io/v1alpha1", "MachinePool", "machinepools", namespaced=False)
