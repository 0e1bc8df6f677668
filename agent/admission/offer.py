"""The node's GPUs as pods can have them: the hardware, as each back end amends it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from gpufence.agent.admission.backend import Backend
from gpufence.agent.admission.retry import NotYetError
from gpufence.agent.hardware.gpus import Hardware, Survey
from gpufence.agent.node_pods import NodePod
from gpufence.kube.resources import Object

_NODE_SECONDS = 30


@dataclass(frozen=True)
class Offer:
    hardware: Hardware
    backends: Sequence[Backend]
    node: Callable[[], Object | None]  # As last seen.

    async def survey(
        self, pods: Collection[NodePod], ours: Collection[str], within: float = 0
    ) -> Survey:
        """As `Hardware.survey`. What any pod but `ours` uses is foreign."""
        survey = await self.hardware.survey(ours, within)
        if not (node := self.node()):
            raise NotYetError("the agent has not seen its Node", "Check --node.", _NODE_SECONDS)
        for backend in self.backends:
            await backend.amend(survey, node, pods)
        return survey
