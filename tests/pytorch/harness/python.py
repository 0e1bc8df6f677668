"""A Python that has PyTorch, transformers and gpufence's own modules, and no NVIDIA library."""

import functools
import os
import venv
from pathlib import Path

from tests.cluster.harness.tools import locked
from tests.pytorch.harness import packages, standins
from toolchain.zig import ROOT

# PyTorch aborts if its autograd thread wants the interpreter's lock while Python shuts down
# (pytorch/pytorch#38228). With kernels that take no time, a script can end that soon after a step.
WAIT_AT_EXIT = "import atexit, time; atexit.register(time.sleep, 0.25)"


@functools.cache
def environment(framework: str = "pytorch") -> dict[str, str]:
    """The variables under which `python` is that one, and finds the stand-ins."""
    folders = [packages.group("pytorch")]
    folders.append(packages.torch() if framework == "pytorch" else packages.group(framework))
    home = ROOT / "build" / framework
    site = home / f"lib/python{packages.THIS_PYTHON}/site-packages"
    with locked("python"):
        if not (site / "gpufence").exists():
            venv.create(home, symlinks=True, clear=True)
            (site / "gpufence").symlink_to(ROOT)
        listing, text = site / "cache.pth", "".join(f"{it}\n" for it in (*folders, WAIT_AT_EXIT))
        if not listing.exists() or listing.read_text() != text:  # A running Python may read it.
            listing.write_text(text)
    return os.environ | {
        "PATH": _ahead(home / "bin", "PATH"),
        "LD_LIBRARY_PATH": _ahead(standins.build(), "LD_LIBRARY_PATH"),
    }


def _ahead(folder: Path, variable: str) -> str:
    return ":".join(filter(None, (str(folder), os.environ.get(variable))))
