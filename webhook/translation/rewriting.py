"""Writes a translation into the pod, with a record of what the pod said before."""

from gpufence.core import names, stored, translated
from gpufence.core.errors import UserError
from gpufence.core.quantity import format_quantity
from gpufence.core.raw import quoted
from gpufence.webhook.patch import Editor, Mutation
from gpufence.webhook.translation.original import Original
from gpufence.webhook.translation.tool import Tool, Translation

_IMPLIED = {names.GPUS: "1"}


def rewrite(pod: Original, tool: Tool, translation: Translation, scheduler: str | None) -> Mutation:
    """The tool's resources go. Its annotations and labels stay, since selectors may use them."""
    root = Editor(pod.raw)
    mutation = Mutation(root.operations, translation.warnings)
    spec, annotations = root.child("spec"), root.child("metadata").child("annotations")
    _replace_resources(spec, pod, tool, translation)
    _annotate(annotations, pod, translation)
    if scheduler:
        spec.put("schedulerName", scheduler)
        mutation.warnings.append(
            f"the scheduler {quoted(pod.spec['schedulerName'])} was replaced by "
            f"{quoted(scheduler)}, which provides no queues and no gangs"
        )
    if mutation.patch or names.TRANSLATED_FROM not in pod.annotations:
        annotations.put(names.TRANSLATED_FROM, _record(pod, tool, with_scheduler=bool(scheduler)))
    return mutation


def _replace_resources(spec: Editor, pod: Original, tool: Tool, translation: Translation) -> None:
    holders = {each.container for each in pod.holders(tool.taken)}
    for container in pod.containers:
        if container not in holders and container not in translation.memory:
            continue
        resources = spec.item(container.section, container.index).child("resources")
        limits, requests = resources.child("limits"), resources.child("requests")
        for name in tool.taken:
            limits.drop(name)
            requests.drop(name)
        if memory := translation.memory.get(container):
            limits.put(names.MEMORY, format_quantity(memory))
        elif container in translation.memory:
            limits.put(names.SHARE, "1")


def _annotate(annotations: Editor, pod: Original, translation: Translation) -> None:
    for name, value in translation.annotations.items():
        own = pod.annotation(name)
        if own and own != value:
            raise UserError(
                f"annotation {name} is {quoted(own)}, but the rest of the request means "
                f"{quoted(value)}",
                "Remove the annotation.",
            )
        if not own and value != _IMPLIED.get(name):
            annotations.put(name, value)


def _record(pod: Original, tool: Tool, with_scheduler: bool) -> str:
    keys = tool.metadata_keys
    fields = {
        "resources": {each.container.name: each.numbers() for each in pod.holders(tool.taken)},
        "annotations": {name: pod.annotation(name) for name in keys if name in pod.annotations},
        "labels": {name: pod.label(name) for name in keys if name in pod.labels},
        "schedulerName": with_scheduler and pod.spec["schedulerName"],
    }
    present = {name: value for name, value in fields.items() if value}
    return stored.dump(translated.VERSION, source=tool.name, **present)
