"""Makes each top-level folder a subpackage of gpufence, and builds the C libraries and stubs."""

import platform
import sys
import warnings
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from toolchain import native, protocols, sim  # noqa: E402

warnings.filterwarnings("ignore", "Editable installation")

FOLDERS = "agent cli core doctor kube local report scheduler service shim sim webhook".split()  # noqa: SIM905


class BuildWithLibraries(build_py):
    def run(self) -> None:
        native.build()
        sim.build()
        protocols.build()
        super().run()


class LinuxWheel(bdist_wheel):
    """The libraries need an architecture and glibc 2.17, but no particular Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", f"manylinux_2_17_{platform.machine()}"


setup(
    package_dir={f"gpufence.{folder}": folder for folder in FOLDERS},
    packages=[
        ".".join(("gpufence", *marker.parent.relative_to(ROOT).parts))
        for folder in FOLDERS
        for marker in sorted((ROOT / folder).rglob("__init__.py"))
    ],
    package_data={"": ["lib/*", "*.yaml", "*.cu", "*.html"]},
    include_package_data=False,
    cmdclass={"build_py": BuildWithLibraries, "bdist_wheel": LinuxWheel},
)
