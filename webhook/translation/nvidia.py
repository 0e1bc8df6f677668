"""NVIDIA's own resources, which name no amount. The namespace's annotations say what to do."""

import copy
from functools import partial

from gpufence.core import names
from gpufence.core.errors import UserError
from gpufence.core.raw import mapping, quoted, string
from gpufence.core.request import MAX_GPUS
from gpufence.webhook.defaults import Defaults
from gpufence.webhook.translation.original import Original
from gpufence.webhook.translation.tool import Part, Tool, Translation, combine

_PRODUCT = "nvidia.com/gpu.product"


def tool_for(pod: Original, defaults: Defaults) -> Tool | None:
    adoptable = names.NVIDIA_GPU in pod.nvidia
    unsized = any(each.nvidia and not each.memory for each in pod.containers)
    if defaults.fault and (adoptable or unsized):
        raise copy.copy(defaults.fault)  # The original serves many pods.
    if defaults.adopt and adoptable:
        adopt = partial(_adopt, default=defaults.memory)
        return Tool("adopt", f"the namespace's {names.ADOPT}", adopt, count=names.NVIDIA_GPU)
    if defaults.memory and unsized:
        give = partial(_give_default, default=defaults.memory)
        return Tool("default-memory", f"the namespace's {names.DEFAULT_MEMORY}", give)
    return None


def _give_default(pod: Original, default: int) -> Translation:
    """NVIDIA's plugin still picks the GPUs."""
    return Translation(
        {each: each.memory or default * each.nvidia[1] for each in pod.containers if each.nvidia}
    )


def _adopt(pod: Original, default: int) -> Translation:
    """We pick the GPUs. The amount is the pod's own, else the default, else all that they have."""
    if others := sorted(pod.nvidia - {names.NVIDIA_GPU}):
        raise UserError(
            f"the pod holds both {names.NVIDIA_GPU}, which this namespace adopts, and "
            f"{quoted(others[0])}, which stays NVIDIA's",
            "Keep one.",
        )
    parts = []
    for amounts in pod.holders([names.NVIDIA_GPU]):
        container, gpus = amounts.container, amounts.count(names.NVIDIA_GPU, "GPUs", MAX_GPUS)
        if gpus and (container.memory or pod.percent is not None):
            parts.append(Part(container, gpus, container.memory))
        elif gpus:
            parts.append(Part(container, gpus, default * gpus, percent=0 if default else 100))
    translation = combine(parts)
    product = mapping(pod.spec.get("nodeSelector"), "spec.nodeSelector").get(_PRODUCT)
    if string(product, f"spec.nodeSelector[{quoted(_PRODUCT)}]").endswith("-SHARED"):
        translation.warnings.append(
            "spec.nodeSelector picks nodes that NVIDIA's plugin shares, where an adopted pod "
            f"cannot run. Remove -SHARED from {_PRODUCT}"
        )
    return translation
