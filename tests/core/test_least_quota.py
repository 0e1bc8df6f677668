from hypothesis import given
from hypothesis import strategies as st

from gpufence.core.least_quota import Search
from gpufence.core.quantity import MIB

CONTEXT, CARD = 400, 81_920


def search(need, peak_under, first=CARD):
    """The quotas tried and the one found, in MiB."""
    state, tried, quota = Search((CONTEXT - 1) * MIB, CARD * MIB), [], first * MIB
    while quota:
        assert quota % MIB == 0 and quota // MIB not in tried
        tried.append(quota // MIB)
        state.record(quota, tried[-1] >= need, peak_under(tried[-1]) * MIB)
        quota = state.next_quota()
    return tried, state.enough and state.enough // MIB


NEEDS = st.integers(CONTEXT, CARD)


@given(NEEDS)
def test_a_program_that_needs_its_peak_takes_three_runs(need):
    tried, found = search(need, lambda quota: min(quota, need))
    assert need <= found <= need * 1.05
    assert len(tried) <= 3


@given(NEEDS, st.floats(1, 4))
def test_a_cache_of_up_to_four_times_the_need_takes_eight(need, hoard):
    tried, found = search(need, lambda quota: min(quota, int(need * hoard)))
    assert need <= found <= need * 1.05
    assert len(tried) <= 8


@given(NEEDS, NEEDS, st.floats(0, 1.1))
def test_whatever_the_peaks_and_the_first_quota_the_answer_is_right(need, first, share):
    tried, found = search(need, lambda quota: int(quota * share), first)
    assert found in tried
    assert need <= found <= need * 1.05
    assert len(tried) <= 15


def test_a_program_that_always_fails_is_tried_on_the_whole_card_and_no_further():
    assert search(CARD + 1, lambda quota: quota, 4096) == ([4096, CARD], None)
