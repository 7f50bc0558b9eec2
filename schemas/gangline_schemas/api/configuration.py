"""What a Configuration document means: the same as to Kueue, in the version that it names."""

from decimal import Decimal

from gangline_schemas.api import configuration_model
from gangline_schemas.api.configuration_model import BOTH_STRATEGIES, Configuration
from gangline_schemas.api.fields import Support, fields_set
from gangline_schemas.api.validation import InvalidObject, located, validate
from gangline_schemas.devices import DeviceClassMapping, QuotaSource
from gangline_schemas.documents import Document, InvalidDocument, format_path, read_documents
from gangline_schemas.matching import Selector
from gangline_schemas.policy import (
    FairStrategy,
    Packing,
    Readiness,
    Settings,
    Transformation,
    UsageSharing,
)
from gangline_schemas.quantities import Quantity, parse_quantity

DEFAULT_DOCUMENT = """\
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady:
  timeout: 5m
  recoveryTimeout: 3m
  blockAdmission: true
  requeuingStrategy:
    timestamp: Eviction
    backoffBaseSeconds: 60
    backoffMaxSeconds: 3600
    backoffLimitCount: null
"""

_DISABLING_GATE = "DisableWaitForPodsReady"
_UNLIMITED_QPS = 1e9


def parse_configuration(text: str | bytes, source: str = "") -> Settings:
    """Raises InvalidDocument if it is not one YAML document, and InvalidObject for a bad field."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    documents = read_documents(data, source or "configuration")
    if len(documents) != 1:
        problem = f"found {len(documents)} documents; write exactly one, of kind Configuration"
        raise InvalidDocument(source or "configuration", None, problem)
    return to_settings(documents[0])


def to_settings(document: Document) -> Settings:
    try:
        config = validate(Configuration, document.body, document.source)
    except InvalidObject as error:
        raise located(document, error.problems) from None
    ours, resources, defaults = config.gangline, config.resources, Settings()
    ignored = fields_set("Configuration", document.body, Support.IGNORED)
    qps = config.client_connection.qps
    return Settings(
        source=document.source,
        ignored=tuple(format_path(path) for path, _ in ignored),
        readiness=_readiness(config),
        fair_strategies=_fair_strategies(config),
        usage_sharing=_usage_sharing(config),
        excluded_prefixes=tuple(resources.exclude_resource_prefixes),
        transformations=tuple(
            Transformation(
                input=each.input,
                replace=each.strategy == "Replace",
                multiply_by=each.multiply_by,
                outputs={name: _decimal(factor) for name, factor in each.outputs.items()},
            )
            for each in resources.transformations
        ),
        device_class_mappings=tuple(map(_mapping, resources.device_class_mappings)) or None,
        ignore_undeclared=resources.quota_check_strategy == "IgnoreUndeclared",
        manage_unlabelled=config.manage_jobs_without_queue_name,
        managed_namespaces=_managed_namespaces(config),
        frameworks=tuple(config.integrations.frameworks) or None,
        unsupported_frameworks=_undeclared(config),
        kinds=tuple(ours.kinds) or None,
        # To Kubernetes' clients a negative rate means no limit.
        qps=_UNLIMITED_QPS if qps and qps < 0 else qps or defaults.qps,
        burst=config.client_connection.burst or defaults.burst,
        default_capacity=ours.default_capacity,
        packing=Packing(strategy=ours.packing.strategy, weights=ours.packing.weights),
        drain_on_cordon=ours.drain.on_cordon,
        drain_taints=tuple(ours.drain.taints),
        cloud=ours.cloud,
        copied_labels=tuple(config.integrations.label_keys_to_copy),
        keep_finished_ms=config.object_retention_policies.workloads.after_finished,
        keep_deactivated_ms=config.object_retention_policies.workloads.after_deactivated_by_kueue,
        history_ms=ours.history or defaults.history_ms,
    )


def _mapping(mapping: configuration_model.DeviceClassMapping) -> DeviceClassMapping:
    sources = tuple(
        QuotaSource(
            name=source.name,
            is_counter=each.counter is not None,
            driver=source.driver,
            selector=source.device_selector.cel.expression if source.device_selector else None,
        )
        for each in mapping.sources
        if (source := each.counter or each.capacity)
    )
    classes = tuple(mapping.device_class_names)
    return DeviceClassMapping(name=mapping.name, classes=classes, sources=sources)


def _undeclared(config: Configuration) -> tuple[str, ...]:
    """Kueue writes an external framework as KIND.VERSION.GROUP."""
    declared = {each.kind for each in config.gangline.kinds}
    external = dict.fromkeys(config.integrations.external_frameworks)
    return tuple(name for name in external if name.partition(".")[0] not in declared)


def _is_on(enable: bool | None, config: Configuration) -> bool:
    """A section of v1beta1 is off until enabled, and one of v1beta2 is on until disabled."""
    return not config.v1beta1 if enable is None else enable


def _readiness(config: Configuration) -> Readiness:
    wait = config.wait_for_pods_ready
    requeuing = wait.requeuing_strategy
    enabled = _is_on(wait.enable, config) and not config.feature_gates.get(_DISABLING_GATE)
    timeout_ms = wait.timeout or (5 if config.v1beta1 else 30) * 60_000
    block = config.v1beta1 if wait.block_admission is None else wait.block_admission
    return Readiness(
        enabled=enabled,
        timeout_ms=timeout_ms,
        recovery_timeout_ms=timeout_ms if wait.recovery_timeout is None else wait.recovery_timeout,
        unscheduled_timeout_ms=wait.unscheduled_timeout or None,
        max_timeout_ms=config.gangline.max_timeout or Readiness().max_timeout_ms,
        block_admission=enabled and block,
        requeue_by=requeuing.timestamp,
        backoff_base_ms=requeuing.backoff_base_seconds * 1000,
        backoff_max_ms=requeuing.backoff_max_seconds * 1000,
        backoff_limit=requeuing.backoff_limit_count,
    )


def _fair_strategies(config: Configuration) -> tuple[FairStrategy, ...]:
    fair = config.fair_sharing
    if fair is None or not _is_on(fair.enable, config):
        return ()
    return tuple(fair.preemption_strategies or BOTH_STRATEGIES)


def _usage_sharing(config: Configuration) -> UsageSharing | None:
    if (sharing := config.admission_fair_sharing) is None:
        return None
    return UsageSharing(
        half_life_ms=sharing.usage_half_life_time,
        interval_ms=sharing.usage_sampling_interval or 300_000,
        weights=sharing.resource_weights,
    )


def _managed_namespaces(config: Configuration) -> Selector:
    if config.managed_jobs_namespace_selector:
        return config.managed_jobs_namespace_selector.requirements()
    [system] = Settings().managed_namespaces
    if config.namespace is None or config.namespace in system.values:
        return (system,)
    return (system.evolve(values=(*system.values, config.namespace)),)


def _decimal(quantity: Quantity) -> str:
    value = parse_quantity(quantity)
    return f"{Decimal(value.numerator) / value.denominator:f}"
