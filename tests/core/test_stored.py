import json
import math

import pytest

from gpufence.core.assignment import Assignment, has_finished, read_assignment
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.inventory import decode_inventory, encode_inventory, read_inventory
from gpufence.core.quantity import GIB

ASSIGNMENT = '{"version":1,"gpus":[{"uuid":"GPU-a","memory":4294967296,"compute":30}]}'
# Sound both as an assignment's entry and as an inventory's.
GPU = {"uuid": "a", "memory": 1, "capacity": 1}


def listing(*gpus):
    return json.dumps({"version": 1, "gpus": gpus})


def test_an_object_without_the_annotation_has_none():
    assert read_assignment({}) is None
    assert read_inventory({}) is None


def test_unknown_fields_are_ignored():
    newer = ASSIGNMENT.replace('"compute"', '"colour":"red","compute"')
    assert Assignment.decode(newer) == Assignment.decode(ASSIGNMENT)


def test_a_wordy_fault_does_not_spoil_the_inventory():
    [gpu] = decode_inventory(encode_inventory([Gpu("GPU-a", 0, "L4", GIB, fault="lost\n" * 99)]))
    assert gpu.fault.startswith("lost lost")


@pytest.mark.parametrize("decode", [Assignment.decode, decode_inventory])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("", "not JSON"),
        pytest.param("[" * 60000, "not JSON", id="deep"),
        pytest.param("9" * 60000, "not JSON", id="long number"),
        pytest.param(" " * 70000, "over 65536 characters", id="long"),
        (7, "Make it a string"),
        ("[]", "is a list"),
        ('{"version":2}', "format version is 2"),
        ('{"version":true}', "format version is true"),
        (listing(7), r"got `int` - at `\$.gpus\[0\]`"),
        (listing({}), "missing required field `uuid`"),
        (listing(GPU | {"uuid": ""}), r"length >= 1 - at `\$.gpus\[0\].uuid`"),
        (listing(GPU, GPU), "repeated"),
        (listing(*(GPU | {"uuid": str(n)} for n in range(129))), "over 128"),
        (listing(GPU | {"uuid": "a\n"}), "not one line"),
        (listing(GPU | {"memory": -1, "capacity": -1}), "`int` >= [01] - at .*(memory|capacity)"),
        (listing(GPU | {"memory": math.nan, "capacity": math.nan}), "got `float` - at "),
    ],
)
def test_damage_is_a_user_error_that_names_the_annotation(decode, value, message):
    with pytest.raises(UserError, match=f"annotation gpufence.io/.*{message}"):
        decode(value)


def test_only_a_finished_pod_has_given_its_gpus_back():
    phases = ["Pending", "Running", "Unknown", "Succeeded", "Failed"]
    assert [phase for phase in phases if has_finished({"status": {"phase": phase}})] == phases[3:]
