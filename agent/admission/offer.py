"""The node's GPUs as pods can have them: the hardware, and whose it is to hand out."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from gpufence.agent.admission.grants import Way
from gpufence.agent.admission.ownership import Ownership
from gpufence.agent.admission.retry import NotYetError
from gpufence.agent.hardware.gpus import Hardware, Survey
from gpufence.kube.resources import Object

_NODE_SECONDS = 30


@dataclass(frozen=True)
class Offer:
    hardware: Hardware
    ownership: Ownership
    way: Way
    node: Callable[[], Object | None]  # As last seen.

    async def ask_kubelet(self) -> None:
        await self.ownership.ask_kubelet(self.hardware.devices)

    async def survey(
        self, our_pods: Collection[str], pods_hold_nvidias: bool, within: float = 0
    ) -> Survey:
        """As `Hardware.survey`, with the GPUs' owner decided afresh."""
        survey = await self.hardware.survey(our_pods, within)
        if not (node := self.node()):
            raise NotYetError("the agent has not seen its Node", "Check --node.", _NODE_SECONDS)
        self.ownership.decide(node, pods_hold_nvidias)
        self.ownership.mark(survey.gpus)
        for gpu in survey.gpus:
            if gpu.parent and not gpu.nvidia_owned and not self.way.grants_mig_instances:
                gpu.fault = gpu.fault or f"agent.grant={self.way} cannot grant a MIG instance"
        return survey
