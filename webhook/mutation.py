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
from gpufence.webhook.patch import Editor, Mutation, patched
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
    if not (translated := settings.translator.translate(pod, defaults, settings.scheduler_name)):
        return _mutate(pod, settings)
    tool, first = translated
    try:
        second = _mutate(patched(pod, first.patch), settings)
    except UserError as error:  # It may name fields that the user never wrote.
        keep = f'To keep the pod as it is, annotate it {names.INJECT}: "false".'
        cause = f"once translated for {tool.title}: {error.cause}"
        raise UserError(cause, f"{error.remedy} {keep}".lstrip()) from None
    return Mutation(first.patch + second.patch, first.warnings + second.warnings)


def _mutate(pod: dict[str, Any], settings: Settings) -> Mutation:
    placer = validate(pod)
    root = Editor(pod)
    mutation = Mutation(root.operations)
    annotations = annotations_of(pod)
    if names.ASSIGNMENT in annotations or names.ENFORCEMENT in annotations:
        preset = root.child("metadata").child("annotations")
        preset.drop(names.ASSIGNMENT)
        preset.drop(names.ENFORCEMENT)
    if placer is None and pod_asks_elsewhere(pod):
        return mutation

    spec, warnings = root.child("spec"), mutation.warnings
    asking = {}
    if placer:
        request = placer.request
        asking = {each.field: each for each in request.containers}
        _check_allowed(request, settings)
        warnings += warnings_about(pod, placer)
        warnings += _steer(spec, placer, settings)
        warnings += ignored_choices(annotations) if annotations else ()
    for section in ("initContainers", "containers"):
        for index in range(len(spec.value.get(section) or ())):
            container, where = spec.item(section, index), f"spec.{section}[{index}]"
            if placer and (asker := asking.get(where)):
                warnings += _equip(container, where, asker.memory, placer, settings)
            elif not container_asks_elsewhere(container.value):
                warnings += Environment(container, where).hide_devices()
    return mutation


def mutate_debug_containers(pod: dict[str, Any], old_pod: dict[str, Any]) -> Mutation:
    """Ephemeral containers cannot ask, so they get no GPU. Only new ones may be changed."""
    section = "ephemeralContainers"
    for each in (pod, old_pod):
        check_size(each, section)
    new, old = ((each.get("spec") or {}).get(section) or [] for each in (pod, old_pod))
    old_names = [mapping(each, f"spec.{section}").get("name") for each in old]
    root = Editor(pod)
    mutation = Mutation(root.operations)
    spec = root.child("spec")
    for index, container in enumerate(new):
        where = f"spec.{section}[{index}]"
        if mapping(container, where).get("name") not in old_names:
            mutation.warnings += Environment(spec.item(section, index), where).hide_devices()
    return mutation


def _check_allowed(request: Request, settings: Settings) -> None:
    if request.percent is not None and not settings.allow_memory_percent:
        raise UserError(
            f"annotation {names.MEMORY_PERCENT} is turned off in this cluster, since a "
            "ResourceQuota cannot count it",
            f"Ask for an amount with {names.MEMORY}.",
        )


def _steer(spec: Editor, placer: Placer, settings: Settings) -> list[str]:
    """Sends the pod to our scheduler, and lets it onto GPU nodes."""
    if not any(map(_tolerates_gpu, sequence(spec.value.get("tolerations"), "spec.tolerations"))):
        toleration = {"key": names.NVIDIA_GPU, "operator": "Exists", "effect": "NoSchedule"}
        spec.append("tolerations", toleration)
    if settings.runtime_class and placer.picks_gpus and not spec.value.get("runtimeClassName"):
        spec.put("runtimeClassName", settings.runtime_class)

    scheduler = spec.value.get("schedulerName")
    if scheduler in _DEFAULT_SCHEDULERS:
        spec.put("schedulerName", scheduler := settings.scheduler_name)
    if spec.value.get("nodeName"):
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
    container: Editor, where: str, memory: int, placer: Placer, settings: Settings
) -> list[str]:
    request = placer.request
    amount = format_quantity(memory) if memory else None
    resources = container.child("resources")
    for amounts in (resources.child("limits"), resources.child("requests")):
        if amount:
            amounts.put(names.MEMORY, amount)
        amounts.put(names.SHARE, "1")

    environment = Environment(container, where)
    if request.inject and (request.preload or settings.preload) is Preload.ENV:
        environment.preload(settings.library)
    if placer.picks_gpus:
        warnings = environment.leave_devices_to_agent()
    else:
        warnings = environment.leave_devices_to(placer.picker)
    security = mapping(container.value.get("securityContext"), f"{where}.securityContext")
    if security.get("privileged"):
        warnings.append(
            f"{where} is privileged, so it can reach every GPU of the node, not only its own"
        )
    return warnings
