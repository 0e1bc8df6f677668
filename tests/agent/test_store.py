import os
from types import SimpleNamespace

import pytest

from gpufence.agent.files import ensure_file
from gpufence.agent.quota.store import PodStore, pod_to_save
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.errors import UnavailableError
from gpufence.shim.files import LIBRARY
from tests.agent.stand_ins import bound_pod


@pytest.mark.parametrize(
    ("blocks", "inodes", "all_inodes", "is_full"),
    [(1, 99, 100, True), (999, 1, 100, True), (999, 99, 100, False), (999, 0, 0, False)],
)
def test_a_disk_is_full_by_blocks_or_by_inodes(
    tmp_path, monkeypatch, blocks, inodes, all_inodes, is_full
):
    store = PodStore(tmp_path, LIBRARY)
    disk = SimpleNamespace(f_bfree=blocks, f_frsize=4096, f_ffree=inodes, f_files=all_inodes)
    monkeypatch.setattr(os, "statvfs", lambda path: disk)
    if is_full:
        with pytest.raises(UnavailableError, match="is full"):
            store.require_room()
    else:
        store.require_room()


def test_what_a_killed_agent_was_writing_is_removed_by_the_next(tmp_path):
    if not (child := os.fork()):
        os.fsync = lambda descriptor: os._exit(0)
        ensure_file(tmp_path / "faults/note", b"half")
    os.waitpid(child, 0)
    assert list((tmp_path / "faults").iterdir())
    PodStore(tmp_path, LIBRARY)
    assert not list((tmp_path / "faults").iterdir())


def test_an_outline_shows_one_container_nothing_of_anothers():
    pod = bound_pod("a", "1Gi", {"team/note": "private"})
    pod["spec"]["containers"][0] |= {
        "env": [{"name": "A", "value": "private"}],
        "args": ["private"],
    }
    assert b"private" not in pod_to_save(pod, Assignment((Portion("GPU-a", 1 << 30),)))
