import jsonpatch
from hypothesis import given
from hypothesis import strategies as st

from gpufence.webhook.patch import differences

KEYS = st.sampled_from(["a", "b", "0", "", "a/b", "~1"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "1", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(KEYS, VALUES)


@given(OBJECTS, OBJECTS)
def test_a_patch_turns_any_object_into_any_other(before, after):
    patch = list(differences(before, after))
    assert jsonpatch.apply_patch(before, patch) == after
    assert bool(patch) == (before != after)
