"""The wheels that are fetched, once, into the cache that all checkouts share."""

import re
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from tests.cluster.harness.tools import cached, run
from toolchain.zig import ROOT

TORCH = "torch==2.14.1"
HEADERS = ("nvidia-cuda-runtime==13.0.96", "nvidia-cuda-crt==13.0.88")  # As PyTorch was built with.
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_CONSTRAINTS = ROOT / "constraints.txt"


def torch(python: str = THIS_PYTHON) -> Path:
    return _installed("torch", ("--no-deps", TORCH), python)


def group(name: str, python: str = THIS_PYTHON) -> Path:
    """One of pyproject.toml's dependency groups."""
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"][name]
    pins = re.findall(r"^\S+==\S+", _CONSTRAINTS.read_text(), re.MULTILINE)
    return _installed(name, (f"--constraint={_CONSTRAINTS}", *wanted), python, pins)


def headers() -> Path:
    return _installed("cudart-headers", ("--no-deps", *HEADERS)) / "nvidia/cu13/include"


def _installed(
    name: str, arguments: Sequence[str], python: str = THIS_PYTHON, pins: Sequence[str] = ()
) -> Path:
    def fill(folder: Path) -> None:
        print(f"Fetching {name} into {folder}, once.", file=sys.stderr)
        options = (f"--target={folder}", f"--python-version={python}", "--only-binary=:all:")
        run(sys.executable, "-m", "pip", "install", *options, *arguments)

    wanted = [each for each in arguments if not each.startswith("--")]
    return cached(name, (wanted, python, pins), fill)
