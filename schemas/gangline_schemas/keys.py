"""The labels, annotations and names that Gangline reads and writes on Kubernetes objects."""

SYSTEM_NAMESPACE = "gangline-system"
CONFIG_MAP = "gangline-config"
CONFIG_KEY = "controller_manager_config.yaml"
# Named in each of Gangline's writes.
FIELD_MANAGER = "gangline"

# Set by a submitter on a workload.
QUEUE = "kueue.x-k8s.io/queue-name"
PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
MAX_EXEC_SECONDS = "kueue.x-k8s.io/max-exec-time-seconds"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
COMPLETIONS_FOLLOW = "kueue.x-k8s.io/job-completions-equal-parallelism"
ELASTIC = "kueue.x-k8s.io/elastic-job"
ADMISSION_GATED_BY = "kueue.x-k8s.io/admission-gated-by"
REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY = "kueue.x-k8s.io/podset-unconstrained-topology"
SLICE_TOPOLOGY = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
SLICE_LAYERS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
POD_SET_GROUP = "kueue.x-k8s.io/podset-group-name"
POD_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
POD_INDEX_LABEL = "kueue.x-k8s.io/pod-group-pod-index-label"
POD_INDEX_OFFSET = "kueue.x-k8s.io/pod-index-offset"
# A prefix. What follows it names a parameter of the gang's ProvisioningRequest.
REQUEST_PARAMETERS = "provreq.kueue.x-k8s.io/"
PREBUILT_WORKLOAD = "kueue.x-k8s.io/prebuilt-workload-name"
ALLOWED_FLAVORS = "kueue.x-k8s.io/workload-allowed-resource-flavors"
SUSPENDING_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
WORKLOAD_TYPE = "gangline.io/workload-type"
READY_TIMEOUT = "gangline.io/ready-timeout"
RECOVERY_TIMEOUT = "gangline.io/recovery-timeout"
STARTING_TIMEOUT = "gangline.io/starting-timeout"
REQUEUE_TIMEOUT = "gangline.io/requeue-timeout"
MAX_RETRIES = "gangline.io/max-retries"
MIN_RESOURCES = "gangline.io/min-resources"
FLAVOR_ORDER = "gangline.io/flavor-order"
REPLACE_AFTER = "gangline.io/replace-after"
HOLD = "gangline.io/hold"
RELEASE = "gangline.io/release"

# Set by an administrator on a flavor, a ClusterQueue or a namespace.
CAPACITY = "gangline.io/capacity"
HOURLY_PRICE = "gangline.io/hourly-price"
PRICE_CORRECTIONS = "gangline.io/price-corrections"
BACKFILL = "gangline.io/backfill"
SHORTEST_FIRST = "gangline.io/shortest-first"
MAX_WAIT = "gangline.io/max-wait"
SHARE_AMONG_USERS = "gangline.io/share-among-users"
MAX_BYPASS = "gangline.io/max-bypass"
DEFAULT_TIME_LIMIT = "gangline.io/default-time-limit"
MIN_RUNTIME = "gangline.io/min-runtime"
PROJECT = "gangline.io/project"
# On an AdmissionCheck.
CHECK_TIMEOUT = "gangline.io/check-timeout"

# Written only by Gangline or its hold, on a workload.
STAMP = "gangline.io/stamp"
GRANT = "gangline.io/grant"
UNDO = "gangline.io/undo"
USER = "gangline.io/user"
# The runtime that a TrainJob was started with.
RUNTIME = "gangline.io/runtime"

# Written only by Gangline, on a pod template and so on its pods.
GANG = "gangline.io/gang"
ATTEMPT = "gangline.io/attempt"
POD_SET = "kueue.x-k8s.io/podset"
LOCAL_QUEUE = "kueue.x-k8s.io/local-queue-name"
CLUSTER_QUEUE = "kueue.x-k8s.io/cluster-queue-name"
WORKLOAD = "kueue.x-k8s.io/workload"
SPAN = "gangline.io/span"
# On the pods of a Job whose user has no podFailurePolicy rule for disruptions.
IGNORE_DISRUPTIONS = "gangline.io/ignore-disruptions"
PLACEMENT_GATE = "gangline.io/placement"
# Holds a plain pod from its creation until its gang is admitted.
ADMISSION_GATE = "gangline.io/admission"

# Written by HAMi on a node.
HAMI_CARDS = "hami.io/node-nvidia-register"
# Set by an administrator on a node, for HAMi.
HAMI_CORDON = "hami.io/device-cordon"

# On a Workload.
JOB_UID = "kueue.x-k8s.io/job-uid"
DEACTIVATION = "gangline.io/deactivation"
# On each Workload of an elastic gang: the first one's name, and the one that it replaces.
SLICE_NAME = "kueue.x-k8s.io/workload-slice-name"
REPLACEMENT_FOR = "kueue.x-k8s.io/workload-slice-replacement-for"
PENDING_SLICE = "gangline.io/pending-slice"
# A digest of the pod sets whose templates it shows.
POD_SETS = "gangline.io/pod-sets"
# The priority that Gangline last wrote, so that any other is known to be an edit.
PRIORITY = "gangline.io/priority"
PRIORITY_BOOST = "kueue.x-k8s.io/priority-boost"
# On a prebuilt one: a digest of the pod sets of the job that it was compared with.
PREBUILT_FOR = "gangline.io/prebuilt-for"

# Set on a node by a vendor's feature discovery, or by a cloud.
GPU_PRODUCT_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
