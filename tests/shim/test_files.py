import os

import pytest

from gpufence.core.errors import UserError
from gpufence.shim.folder import PodFolder
from gpufence.shim.ledger import DamagedLedgerError, Usage
from gpufence.shim.quota import GpuQuota, Quota
from tests.native.pod import CONTEXT, GIB, MIB, Pod

QUOTA = Quota((GpuQuota("GPU-a", 4 * GIB, 400 * MIB),))


@pytest.fixture
def folder(tmp_path):
    folder = PodFolder(tmp_path / "pod")
    folder.create(QUOTA)
    return folder


def test_a_folder_is_pending_until_it_has_its_quota_and_never_again(tmp_path):
    folder = PodFolder(tmp_path / "pod")
    assert not folder.is_pending
    folder.create_pending()
    assert folder.is_pending
    assert not folder.quota_path.exists()
    mounted = folder.ledger_path.stat().st_ino
    folder.create(QUOTA)
    folder.create_pending()
    assert not folder.is_pending
    assert (folder.read_quota(), folder.ledger_path.stat().st_ino) == (QUOTA, mounted)


def test_a_quota_that_the_library_could_not_read_is_never_written():
    with pytest.raises(UserError, match="at most 16 GPUs"):
        Quota(QUOTA.gpus * 17).encode()
    with pytest.raises(ValueError, match="could not read"):
        Quota((GpuQuota("two words", GIB, 0),)).encode()


def test_any_user_can_use_the_files_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        (folder := PodFolder(tmp_path / "pod")).create(QUOTA)
    finally:
        os.umask(before)
    modes = {
        path.name: path.stat().st_mode & 0o777 for path in (folder.path, *folder.path.iterdir())
    }
    assert modes == {
        "pod": 0o755,
        "quota": 0o644,
        "ledger": 0o666,
        "evidence": 0o666,
        "control": 0o644,
    }


def test_the_ledger_reads_as_the_drivers_books_do_and_is_never_reset(tmp_path):
    with Pod(tmp_path) as pod:
        dead, alive = pod.process(), pod.process()
        dead.alloc(200 * MIB)
        dead.kill()
        alive.alloc(100 * MIB)
        assert alive.raw("cuMemAlloc_v2", bytes(8), GIB)[0] == 2
        pod.folder.create(QUOTA)
        assert pod.folder.read_usage() == {
            pod.machine.gpus[0].uuid: Usage(
                pod.machine.held(), CONTEXT, pod.machine.peak(), 1, 1, GIB
            )
        }


def test_a_dead_process_does_not_swell_the_peak(tmp_path):
    with Pod(tmp_path) as pod:
        dead, alive = pod.process(), pod.process()
        dead.alloc(100 * MIB)
        dead.kill()
        alive.alloc(200 * MIB)
        assert [usage.peak for usage in pod.folder.read_usage().values()] == [pod.machine.peak()]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: os.truncate(path, 100),
        lambda path: os.truncate(path, 2**40),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: (path.rename(path.with_name("real")), path.symlink_to("real")),
        lambda path: (path.unlink(), os.mkfifo(path)),
    ],
)
def test_a_damaged_ledger_is_an_error_and_no_more(folder, damage):
    damage(folder.ledger_path)
    with pytest.raises(DamagedLedgerError):
        folder.read_usage()
