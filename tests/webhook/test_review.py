import functools

import orjson
import pytest

from gpufence.core.errors import UnavailableError, UserError
from gpufence.webhook.defaults import NO_DEFAULTS, Defaults
from gpufence.webhook.mutation import Settings
from gpufence.webhook.recent import Recent
from gpufence.webhook.review import Outcome, Reviewer, review_of
from tests.webhook.pods import container, holding, pod


async def answer(review):
    return await Reviewer(Settings()).answer(orjson.dumps(review))


async def test_a_denial_names_the_field_and_the_remedy():
    _, body = await answer(review_of(pod(container("4096")), "u"))
    message = orjson.loads(body)["response"]["status"]["message"]
    assert message.startswith('spec.containers[0].resources.limits["gpufence.io/memory"]')
    assert "did you mean 4096Mi" in message


@pytest.mark.parametrize(
    "other", [{"operation": "UPDATE"}, {"subResource": "binding"}, {"kind": {"kind": "Job"}}]
)
async def test_anything_but_a_new_pod_is_allowed_as_it_is(other):
    review = review_of(pod(container("4096")), "u")
    review["request"] |= other
    assert (await answer(review))[0] is Outcome.ALLOWED


def test_siblings_share_an_answer_and_the_memory_is_bounded():
    def sibling(name, memory="1Gi"):
        mounting = container(memory, volumeMounts=[{"name": name}])
        return pod(mounting, volumes=[{"name": name}]) | {"metadata": {"name": name}}

    recent = Recent(lambda judged, _: judged["metadata"]["name"])
    first_name = functools.partial(recent, defaults=NO_DEFAULTS)
    assert [first_name(sibling(name)) for name in "ab"] == ["a", "a"]
    assert all(first_name(sibling("c", f"{n}Mi")) == "c" for n in range(1000))
    assert first_name(sibling("b")) == "b"


async def test_an_answer_follows_the_defaults_of_its_namespace():
    known = {"a": NO_DEFAULTS, "b": Defaults(adopt=True)}

    async def defaults_of(name):
        return known[name]

    async def outcome(namespace):
        review = review_of(pod(holding({"nvidia.com/gpu": "1"})), "u", namespace)
        return (await reviewer.answer(orjson.dumps(review)))[0]

    reviewer = Reviewer(Settings(), defaults_of)
    assert [await outcome(name) for name in "ab"] == [Outcome.ALLOWED, Outcome.PATCHED]
    known["b"] = Defaults(fault=UserError("unreadable"))
    assert [await outcome(name) for name in "ab"] == [Outcome.ALLOWED, Outcome.DENIED]
    known["b"] = Defaults(fault=UnavailableError("no answer"))
    assert [await outcome(name) for name in "ab"] == [Outcome.ALLOWED, Outcome.ERRORED]
