"""Pods' folders on the node. A pod has one from its admission to its end.

Each holds a hard link to the library of the agent that admitted it. An upgrade therefore changes
nothing under a running pod, and an old library goes when its last pod does.
"""

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Collection
from pathlib import Path, PurePath

import orjson

from gpufence.agent.admission.edits import ContainerEdits, Mount
from gpufence.agent.files import ensure_file, remove_partial_files
from gpufence.core import names
from gpufence.core.errors import UnavailableError, UserError
from gpufence.kube.resources import Object
from gpufence.shim.folder import PodFolder
from gpufence.shim.quota import Quota

_LIBRARY_NAME = PurePath(names.CONTAINER_LIBRARY).name
_PRELOAD_NAME = PurePath(names.CONTAINER_PRELOAD_FILE).name
_SAVED_POD_NAME = "pod.json"
_LEAST_BYTES, _LEAST_INODES = 1 << 20, 32  # Enough for a few more pods.
_ELF = b"\x7fELF"


class PodStore:
    def __init__(self, state_dir: Path, library: Path) -> None:
        self.lately_removed: deque[str] = deque(maxlen=256)
        self._state_dir = state_dir
        self._pods = state_dir / "pods"
        self._ended = state_dir / "ended"
        self._library = library.read_bytes() if library.is_file() else b""
        if not self._library.startswith(_ELF):
            raise UserError(f"{library} is missing or damaged", "Build gpufence's image again.")
        try:
            self._pods.mkdir(mode=0o700, parents=True, exist_ok=True)
            remove_partial_files(state_dir)
        except OSError as error:
            raise UserError(
                f"cannot keep state in {state_dir}: {error.strerror}", "Choose another --state-dir."
            ) from None
        self._make_ended()  # Now, while the disk may still have room.

    def uids(self) -> set[str]:
        return {path.name for path in self._pods.glob("*")}

    def folder(self, uid: str) -> PodFolder:
        return PodFolder(self._pods / uid)

    def is_complete(self, uid: str) -> bool:
        return self.folder(uid).quota_path.exists()

    def is_admitted(self, uid: str) -> bool:
        """Whether its containers may have started on the folder."""
        return self.folder(uid).is_pending or self.is_complete(uid)

    def pending(self) -> set[str]:
        return {uid for uid in self.uids() if self.folder(uid).is_pending}

    def create(self, uid: str, quota: Quota, saved_pod: bytes) -> None:
        folder = self._furnished(uid)
        ensure_file(folder.path / _SAVED_POD_NAME, saved_pod)
        folder.create(quota)

    def create_pending(self, uid: str) -> None:
        """For a pod whose GPUs are not known yet. `create` completes it."""
        self._furnished(uid).create_pending()

    def mounts(self, uid: str) -> ContainerEdits:
        folder = self.folder(uid)
        evidence = Mount(folder.evidence_path, names.CONTAINER_EVIDENCE, writable=True)
        return ContainerEdits(
            mounts=(
                Mount(folder.path, names.CONTAINER_DIR),
                Mount(folder.ledger_path, names.CONTAINER_LEDGER, writable=True),
                *([evidence] if folder.evidence_path.exists() else []),
                Mount(folder.path / _PRELOAD_NAME, names.CONTAINER_PRELOAD_FILE),
            )
        )

    def restore_library(self, uid: str) -> bool:
        """Whether it was missing or empty, which makes the loader start programs without it."""
        path = self.folder(uid).path / _LIBRARY_NAME
        if not self.is_admitted(uid) or (path.is_file() and path.stat().st_size):
            return False
        ensure_file(path, self._library)
        return True

    def keep_only(self, uids: Collection[str]) -> None:
        """The others' folders are set aside, until their ledgers' last figures are recorded."""
        for uid in self.uids().difference(uids):
            self._make_ended()
            try:
                (self._pods / uid).rename(self._ended / uid)
            except OSError:  # The disk is full, and room matters more.
                shutil.rmtree(self._pods / uid, ignore_errors=True)
            self.lately_removed.append(uid)

    def ended(self) -> dict[str, PodFolder]:
        return {path.name: PodFolder(path) for path in self._ended.glob("*")}

    def saved_pod_of_ended(self, uid: str) -> Object | None:
        try:
            return dict(orjson.loads((self._ended / uid / _SAVED_POD_NAME).read_bytes()))
        except (OSError, ValueError):  # An earlier release admitted it.
            return None

    def require_room(self) -> None:
        disk = os.statvfs(self._state_dir)
        no_inodes = disk.f_files and disk.f_ffree < _LEAST_INODES  # Some filesystems count none.
        if disk.f_bfree * disk.f_frsize < _LEAST_BYTES or no_inodes:
            raise UnavailableError(f"the disk of {self._state_dir} is full", "Make room on it.")

    def discard(self, uids: Collection[str]) -> None:
        for uid in uids:
            shutil.rmtree(self._ended / uid, ignore_errors=True)

    def _make_ended(self) -> None:
        with contextlib.suppress(OSError):
            self._ended.mkdir(mode=0o700, exist_ok=True)

    def _furnished(self, uid: str) -> PodFolder:
        """All but the quota or its marker, which come last and show that the rest is there."""
        folder = self.folder(uid)
        if not self.is_admitted(uid):
            folder.socket_dir.mkdir(parents=True, exist_ok=True)
            self._link(folder.path / _LIBRARY_NAME, self._library)
            self._link(folder.path / _PRELOAD_NAME, f"{names.CONTAINER_LIBRARY}\n".encode())
        return folder

    def _link(self, path: Path, contents: bytes) -> None:
        shared = self._state_dir / path.name
        ensure_file(shared, contents)
        path.unlink(missing_ok=True)
        path.hardlink_to(shared)
