"""What admission does to a pod. Pure and idempotent: a pod in, a patch and warnings out."""

from dataclasses import dataclass, field
from typing import Any

from gpufence.core import names
from gpufence.core.errors import UserError
from gpufence.core.placement.placer import Placer
from gpufence.core.quantity import format_quantity
from gpufence.core.raw import annotations_of, mapping, quoted, sequence
from gpufence.core.request import Preload, Request
from gpufence.webhook.defaults import NO_DEFAULTS, Defaults
from gpufence.webhook.environment import Environment
from gpufence.webhook.other_tools import container_asks_elsewhere, pod_asks_elsewhere
from gpufence.webhook.patch import Mutation, differences, opened
from gpufence.webhook.translation.hami import ignored_choices
from gpufence.webhook.translation.translator import Translator
from gpufence.webhook.validation import check_size, validate, warnings_about

_DEFAULT_SCHEDULERS = (None, "", "default-scheduler")


@dataclass(frozen=True)
class Settings:
    """The installation's choices."""

    scheduler_name: str = names.SCHEDULER_NAME
    runtime_class: str | None = None
    preload: Preload = Preload.ENV
    allow_memory_percent: bool = True
    library: str = names.CONTAINER_LIBRARY
    translator: Translator = field(default_factory=Translator)


def mutate_pod(
    pod: dict[str, Any], settings: Settings, defaults: Defaults = NO_DEFAULTS
) -> Mutation:
    """Raises UserError if the pod must be refused."""
    check_size(pod, "initContainers", "containers")
    edited = dict(pod)
    tool, warnings = settings.translator.translate(edited, defaults, settings.scheduler_name)
    try:
        warnings += _mutate(edited, settings)
    except UserError as error:
        if not tool:
            raise
        # It may name fields that the user never wrote.
        keep = f'To keep the pod as it is, annotate it {names.INJECT}: "false".'
        cause = f"once translated for {tool.title}: {error.cause}"
        raise UserError(cause, f"{error.remedy} {keep}".lstrip()) from None
    return Mutation([*differences(pod, edited)], warnings)


def _mutate(pod: dict[str, Any], settings: Settings) -> list[str]:
    placer, annotations = validate(pod), annotations_of(pod)
    for name in annotations.keys() & {names.ASSIGNMENT, names.ENFORCEMENT}:
        del opened(pod, "metadata", "annotations")[name]
    if not pod.get("spec") or (placer is None and pod_asks_elsewhere(pod)):
        return []

    spec, warnings, asking = opened(pod, "spec"), [], {}
    if placer:
        asking = {each.field: each for each in placer.request.containers}
        _check_allowed(placer.request, settings)
        warnings += warnings_about(pod, placer)
        warnings += _steer(spec, placer, settings)
        warnings += ignored_choices(annotations)
    for section in ("initContainers", "containers"):
        for index, container in enumerate(_opened_containers(spec, section)):
            where = f"spec.{section}[{index}]"
            if placer and (asker := asking.get(where)):
                warnings += _equip(container, where, asker.memory, placer, settings)
            elif not container_asks_elsewhere(container):
                warnings += Environment(container, where).hide_devices()
    return warnings


def mutate_debug_containers(pod: dict[str, Any], old_pod: dict[str, Any]) -> Mutation:
    """Ephemeral containers cannot ask, so they get no GPU. Only new ones may be changed."""
    section = "ephemeralContainers"
    for each in (pod, old_pod):
        check_size(each, section)
    old_names = [each.get("name") for each in (old_pod.get("spec") or {}).get(section) or ()]
    edited, warnings = dict(pod), []
    for index, container in enumerate(_opened_containers(opened(edited, "spec"), section)):
        if container.get("name") not in old_names:
            warnings += Environment(container, f"spec.{section}[{index}]").hide_devices()
    return Mutation([*differences(pod, edited)], warnings)


def _opened_containers(spec: dict[str, Any], section: str) -> list[dict[str, Any]]:
    if containers := [dict(each) for each in spec.get(section) or ()]:
        spec[section] = containers
    return containers


def _check_allowed(request: Request, settings: Settings) -> None:
    if request.percent is not None and not settings.allow_memory_percent:
        raise UserError(
            f"annotation {names.MEMORY_PERCENT} is turned off in this cluster, since a "
            "ResourceQuota cannot count it",
            f"Ask for an amount with {names.MEMORY}.",
        )


def _steer(spec: dict[str, Any], placer: Placer, settings: Settings) -> list[str]:
    """Sends the pod to our scheduler, and lets it onto GPU nodes."""
    tolerations = sequence(spec.get("tolerations"), "spec.tolerations")
    if not any(map(_tolerates_gpu, tolerations)):
        ours = {"key": names.NVIDIA_GPU, "operator": "Exists", "effect": "NoSchedule"}
        spec["tolerations"] = [*tolerations, ours]
    if settings.runtime_class and placer.picks_gpus and not spec.get("runtimeClassName"):
        spec["runtimeClassName"] = settings.runtime_class

    scheduler = spec.get("schedulerName")
    if scheduler in _DEFAULT_SCHEDULERS:
        spec["schedulerName"] = scheduler = settings.scheduler_name
    if spec.get("nodeName"):
        cause = "spec.nodeName skips gpufence's scheduler"
    elif scheduler != settings.scheduler_name:
        cause = f"the scheduler {quoted(scheduler)} does not see single GPUs"
    else:
        return []
    return [f"{cause}: if no GPU of the node has room, the pod fails instead of waiting"]


def _tolerates_gpu(raw: object) -> bool:
    toleration = mapping(raw, "spec.tolerations")
    return (
        toleration.get("operator") == "Exists"
        and toleration.get("key") in (None, "", names.NVIDIA_GPU)
        and toleration.get("effect") in (None, "", "NoSchedule")
    )


def _equip(
    container: dict[str, Any], where: str, memory: int, placer: Placer, settings: Settings
) -> list[str]:
    request, resources = placer.request, opened(container, "resources")
    amounts = ({names.MEMORY: format_quantity(memory)} if memory else {}) | {names.SHARE: "1"}
    for kind in ("limits", "requests"):
        opened(resources, kind).update(amounts)
    environment = Environment(container, where)
    if request.inject and (request.preload or settings.preload) is Preload.ENV:
        environment.preload(settings.library)
    if placer.picks_gpus:
        warnings = environment.leave_devices_to_agent()
    else:
        warnings = environment.leave_devices_to(placer.picker)
    security = mapping(container.get("securityContext"), f"{where}.securityContext")
    if security.get("privileged"):
        warnings.append(
            f"{where} is privileged, so it can reach every GPU of the node, not only its own"
        )
    return warnings
