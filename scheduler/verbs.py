"""What the extender answers to each verb of kube-scheduler's protocol.

A pod may name our scheduler and ask for no GPU memory. For that one, no verb changes anything.
"""

from dataclasses import dataclass

from gpufence.kube.client import Client
from gpufence.kube.resources import DISRUPTION_BUDGETS, Object
from gpufence.scheduler.binding import Binder
from gpufence.scheduler.calls import Binding, candidates_of, parse, pod_of, proposals_of
from gpufence.scheduler.cluster import Cluster
from gpufence.scheduler.filtering import NodeFilter, Rejection
from gpufence.scheduler.preemption import better_victims, makes_room
from gpufence.scheduler.search import Searcher
from gpufence.scheduler.waiting import Waker

_SEARCHING = "no room on the nodes sampled; trying others next"


@dataclass
class Verbs:
    client: Client
    cluster: Cluster
    node_filter: NodeFilter
    binder: Binder
    waker: Waker
    searcher: Searcher

    async def filter(self, arguments: Object) -> Object:
        pod, candidates = pod_of(arguments, self.cluster.pods), candidates_of(arguments)
        if pod is None:
            return {"NodeNames": candidates}
        passed = self.node_filter.filter(pod, candidates)
        if passed:
            rejections = []
        elif self.searcher.goes_on(pod, candidates):
            rejections = [Rejection(candidates, _SEARCHING, final=True)]
        else:
            rejections = self.node_filter.rejections(pod, candidates)
        self.waker.note(pod, () if passed else candidates)
        answer: Object = {"NodeNames": passed, "FailedNodes": {}, "FailedAndUnresolvableNodes": {}}
        for each in rejections:
            # kube-scheduler ends the sentence itself.
            reasons = dict.fromkeys(each.nodes, f"gpufence: {each.reason.removesuffix('.')}")
            answer["FailedAndUnresolvableNodes" if each.final else "FailedNodes"] |= reasons
        return answer

    async def prioritize(self, arguments: Object) -> list[Object]:
        pod, candidates = pod_of(arguments, self.cluster.pods), candidates_of(arguments)
        scores = self.node_filter.scores(pod, candidates) if pod else {}
        return [{"Host": name, "Score": score} for name, score in scores.items()]

    async def preempt(self, arguments: Object) -> Object:
        pod, proposed = pod_of(arguments, self.cluster.pods), proposals_of(arguments)
        if pod and (pod.placer is None or self.searcher.holds_back(pod)):
            return {"NodeNameToMetaVictims": {}}
        accepted, budgets = {}, None
        for name, proposal in proposed.items():
            victims = [victim.uid for victim in proposal.victims or ()]
            if pod and not makes_room(self.cluster, pod, name, victims):
                if budgets is None:
                    budgets = await self.client.list(DISRUPTION_BUDGETS)
                victims = better_victims(self.cluster, pod, name, victims, budgets)
            if victims:
                accepted[name] = {
                    "Pods": [{"UID": uid} for uid in victims],
                    "NumPDBViolations": proposal.violations,
                }
        return {"NodeNameToMetaVictims": accepted}

    async def bind(self, arguments: Object) -> Object:
        call = parse(arguments, Binding)
        await self.binder.bind(call.pod_namespace, call.pod_name, call.pod_uid, call.node)
        return {"Error": ""}
