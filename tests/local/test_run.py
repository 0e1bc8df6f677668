import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpufence.sim.machine import Machine
from gpufence.sim.spec import parse_spec

GPUFENCE = Path(sys.executable).with_name("gpufence")
SIMULATE = ("--simulate", "2x24Gi,context=400Mi")

# NVIDIA's own bindings. The figure that it prints comes from the simulator's books.
CLIENT = """
import os, sys
from cuda.bindings import driver as cuda
from gpufence.sim.machine import Machine

cuda.cuInit(0)
for device in range(int(sys.argv[1])):
    cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(device)[1])
    for _ in range(int(sys.argv[2]) // 16):
        cuda.cuMemAlloc(16 << 20)
print(Machine(os.environ["LD_LIBRARY_PATH"].split(":")[0]).holdings().linear >> 20)
"""


def run(*arguments, **options):
    return subprocess.run([GPUFENCE, "run", *arguments], capture_output=True, text=True, **options)


def client(gpus, mebibytes):
    return "--", sys.executable, "-c", CLIENT, str(gpus), str(mebibytes)


def test_a_client_under_4gi_with_a_400mi_context_obtains_3696mi():
    result = run("--memory", "4Gi", *SIMULATE, *client(1, 4096))
    assert (result.returncode, result.stdout) == (0, "3696\n")
    assert result.stderr.splitlines()[1:] == [
        "gpufence: peak 4Gi of 4Gi on simulated GPU 0, 25 refused.",
        "gpufence: 25 refused, up to 16Mi, but that says nothing of how much more it wanted. "
        "Its need is unknown: find it with gpufence run --fit.",
    ]


@pytest.mark.parametrize(
    ("setting", "obtained"),
    [("mig=2x10Gi", 3696), ("mps=8Gi,mode=exclusive", 3696), ("mps=2Gi", 1648)],
)
def test_a_quota_holds_in_a_mig_instance_and_under_mps(setting, obtained):
    result = run("--memory", "4Gi", "--simulate", f"24Gi,context=400Mi,{setting}", *client(1, 4096))
    assert (result.returncode, result.stdout) == (0, f"{obtained}\n")
    assert f"peak {obtained + 400 >> 10}Gi of 4Gi" in result.stderr


def test_among_many_mig_instances_the_named_one_sets_the_largest_quota():
    spec = "3x24Gi,mig=7x3Gi/7x3Gi/10Gi+6x2Gi"
    assert "Name the MIG instances" in run("--simulate", spec, "--", "true").stderr
    named = os.environ | {"CUDA_VISIBLE_DEVICES": parse_spec(spec).gpus[2].instances[1].uuid}
    result = run("--memory", "4Gi", "--simulate", spec, "--", "true", env=named)
    assert "no GPU has 4Gi: the largest has 2Gi" in result.stderr


def test_with_no_quota_it_profiles_and_its_advice_is_enough():
    profile = run(*SIMULATE, *client(1, 10_000))
    assert "peak 10400Mi on simulated GPU 0." in profile.stderr
    advice = re.search(r"^gpufence.io/memory: (.*)", profile.stderr, re.MULTILINE)[1]
    assert run("--memory", advice, *SIMULATE, *client(1, 10_000)).stdout == "10000\n"


def test_advice_for_two_gpus_is_their_total():
    result = run("--memory", "2Gi", *SIMULATE, *client(2, 528))
    assert result.stderr.splitlines()[-2:] == [
        "gpufence.io/memory: 2304Mi",
        'gpufence.io/gpus: "2"',
    ]


def test_a_quota_that_just_fits_is_kept():
    result = run("--memory", "4Gi", *SIMULATE, *client(1, 3600))
    assert result.stderr.splitlines()[-2:] == [
        "gpufence: it needed 3.9Gi. Keep this:",
        "gpufence.io/memory: 4Gi",
    ]


def test_input_output_options_and_status_are_the_programs_own(tmp_path):
    script = 'cat; echo "$1 $MINE" >&2; exit 7'
    environment = os.environ | {"MINE": "kept", "TMPDIR": str(tmp_path)}
    result = run(*SIMULATE, "sh", "-c", script, "sh", "--memory", input="in", env=environment)
    assert (result.returncode, result.stdout) == (7, "in")
    assert result.stderr.startswith("--memory kept\ngpufence: peak 0")
    assert list(tmp_path.iterdir()) == []


def test_the_program_starts_with_no_signal_blocked_and_sigpipe_fatal():
    status = run(*SIMULATE, "cat", "/proc/self/status").stdout
    masks = {name: int(mask, 16) for name, mask in re.findall(r"Sig(Blk|Ign):\s*(\w+)", status)}
    assert masks["Blk"] == 0
    assert not masks["Ign"] >> (signal.SIGPIPE - 1) & 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_is_passed_on(number):
    command = [GPUFENCE, "run", *SIMULATE, "sh", "-c", "echo; exec sleep 1000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == 128 + number


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("--memory", "4096", *SIMULATE, "true"), 1, "--memory: .*did you mean 4096Mi"),
        (("--memory", "4GB", *SIMULATE, "true"), 1, "Did you mean 4Gi"),
        (("--memory", "30Gi", *SIMULATE, "true"), 1, "no GPU has 30Gi"),
        (("--simulate", "two", "true"), 1, "bad SPEC"),
        (("--simulate", "", "true"), 1, "bad SPEC"),
        (("--simulate", "1x1Gi,context=2Gi", "true"), 1, "could not create a context"),
        ((*SIMULATE, "no-such-program"), 127, "command not found"),
        ((*SIMULATE, "/etc/passwd"), 126, "Permission denied"),
        (SIMULATE, 2, "Missing argument"),
    ],
)
def test_a_mistake_gets_one_line(arguments, status, cause):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert re.fullmatch(f"gpufence: .*{cause}.*\n", result.stderr)


def test_with_no_gpu_it_says_so_and_simulates_nothing(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").touch()  # Hides any real driver.
    result = run("echo", "ran", env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch("gpufence: no GPU: .*--simulate.*\n", result.stderr)


def test_without_simulate_it_uses_whatever_driver_the_loader_finds(tmp_path):
    environment = os.environ | Machine.create(tmp_path, "1x8Gi,context=512Mi").environment()
    result = run("--memory", "1Gi", *client(1, 1024), env=environment)
    assert result.stdout == "512\n"


LIBRARY_CLIENTS = {
    "cuda-core": (
        "from cuda.core import Device; device = Device(); device.set_current()",
        "device.allocate(256 << 20, stream=device.default_stream)",
    ),
    "numba-cuda": ("from numba import cuda", "cuda.device_array(256 << 20, 'uint8')"),
}


@pytest.mark.parametrize("name", LIBRARY_CLIENTS)
def test_nvidias_python_libraries_are_held_to_the_quota(name):
    start, allocate = LIBRARY_CLIENTS[name]
    script = f"""
import os
from gpufence.sim.machine import Machine
{start}
try:
    held = []
    for _ in range(8):
        held.append({allocate})
except Exception as error:
    peak = Machine(os.environ["LD_LIBRARY_PATH"].split(":")[0]).peak()
    print(peak >> 20, "OUT_OF_MEMORY" in str(error))
"""
    result = run("--memory", "1Gi", *SIMULATE, sys.executable, "-c", script)
    assert result.stdout == "912 True\n", result.stderr
