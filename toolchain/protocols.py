"""Generates typed gRPC stubs beside each `.proto` file of the agent."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from toolchain.zig import ROOT

FOLDER = "agent/admission/kubelet"
_OUTPUTS = ("python", "grpc_python", "mypy", "mypy_grpc")


def build() -> None:
    protos = sorted((ROOT / FOLDER).glob("*.proto"))
    if all(_is_current(proto) for proto in protos):
        return
    # The stubs import each other by the path that protoc is given, so it must be the package's.
    package = f"gpufence/{FOLDER}"
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{package}={ROOT / FOLDER}"]
        command += [f"--{kind}_out={out}" for kind in _OUTPUTS]
        command += [f"{package}/{proto.name}" for proto in protos]
        subprocess.run(command, env=os.environ | {"PATH": plugins}, check=True)
        shutil.copytree(Path(out, package), ROOT / FOLDER, dirs_exist_ok=True)


def _is_current(proto: Path) -> bool:
    stub = proto.with_name(f"{proto.stem}_pb2.py")
    return stub.exists() and stub.stat().st_mtime >= proto.stat().st_mtime
