"""What `gpufence run` says to ask for, after one run and with --fit."""

import re
import signal
import subprocess
import sys

import pytest

from gpufence.core.quantity import MIB, parse_memory
from tests.local.test_run import GPUFENCE, SIMULATE, run
from toolchain.zig import ROOT


def command(program):
    return sys.executable, "-S", ROOT / "tests/programs.py", *program.split()


def said(options, program):
    """The status, what follows the library's own lines, and the request in MiB, if there is one."""
    done = run(*options.split(), *SIMULATE, *command(program), stdin=subprocess.DEVNULL)
    text = re.sub(r"gpufence: refused.*\n", "", done.stderr)
    request = re.search(r"^gpufence.io/memory: (.*)", text, re.MULTILINE)
    return done.returncode, text, request and parse_memory(request[1]) // MIB


@pytest.mark.parametrize(
    ("program", "status", "words", "request_"),
    [
        ("plain 2000", 0, "with 15 % to spare", 2816),
        ("caching 2400", 0, "GPU 0, 2 refused, 2 of them recovered from.", 4096),
        ("all_but 1024 9000", 0, "read its free memory and then took 2.6Gi", 4096),
        ("share 92 1", 0, "read its total memory", 4096),
        ("share 55 1", 0, "try --memory 2816Mi", 4096),
        ("fails 200", 1, "it failed, so its peak may be short of its need", 4096),
        ("aborts 200", 134, "it failed", 4096),
        ("asks 1000 12000 6000 3000", 0, "it wanted more than it got", 15488),
        ("asks 1000 6144 32768", 0, "it wanted more than it got", 8704),
        ("asks 1000 32768", 0, "more than any GPU has", 4096),
        ("fills 20", 0, "Its need is unknown: find it with gpufence run --fit", None),
    ],
)
def test_one_run_under_4gi(program, status, words, request_):
    found_status, text, request = said("--memory 4Gi", program)
    assert (found_status, request) == (status, request_), text
    assert words in text


@pytest.mark.parametrize(
    ("program", "words"), [("fails 200", "There is no advice"), ("share 75 1", "may size itself")]
)
def test_a_profile_gives_no_request_where_the_peak_is_no_guide(program, words):
    _, text, request = said("", program)
    assert words in text
    assert request is None


def interrupted(*options):
    line = [GPUFENCE, "run", *options, *SIMULATE, *command("managed 1000")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(line, text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        return process.wait(), process.stderr.read()


def test_an_interrupted_run_is_offered_a_try():
    status, text = interrupted("--memory=4Gi")
    assert status == 128 + signal.SIGTERM
    assert "try --memory 1664Mi" in text
    assert text.endswith("gpufence.io/memory: 4Gi\n")


def test_a_signal_ends_the_search_and_is_no_failure():
    script = "echo; exec sleep 1000"
    line = [GPUFENCE, "run", "--fit", "--memory=1Gi", *SIMULATE, "sh", "-c", script]
    with subprocess.Popen(line, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as fit:
        fit.stdout.readline()
        fit.send_signal(signal.SIGTERM)
        assert fit.wait() == 128 + signal.SIGTERM
        assert fit.stderr.read() == "gpufence: run 1 under 1Gi was interrupted: peak 0.\n"


@pytest.mark.parametrize(
    ("options", "program", "need", "most_runs"),
    [
        ("", "plain 2000", 2400, 3),
        ("", "caching 2400", 2800, 9),
        ("--memory 1Gi", "plain 2000", 2400, 4),
    ],
)
def test_fit_finds_the_need_to_within_5_percent_and_its_request_works(
    options, program, need, most_runs
):
    status, text, request = said(f"--fit {options}", program)
    least = parse_memory(re.search(r"is (\w+), to within 5 %", text)[1]) // MIB
    assert status == 0
    assert need <= least <= need * 1.05
    assert 2 <= len(re.findall(r"^gpufence: run \d+ under", text, re.MULTILINE)) <= most_runs
    assert said(f"--memory {request}Mi", program)[::2] == (0, request)


@pytest.mark.parametrize(
    ("program", "status", "words"),
    [
        ("all_but 1024 9000", 0, "it sizes itself"),
        ("share 55 1", 0, "it sizes itself"),
        ("fills 256", 0, "refused memory in every run"),
        ("fails 200", 1, "fails at any size: it was refused nothing"),
        ("plain 40000", 1, "fails at any size: it was refused memory"),
    ],
)
def test_fit_says_why_it_has_no_request(program, status, words):
    found_status, text, request = said("--fit", program)
    assert (found_status, request) == (status, None), text
    assert words in text


def test_fit_does_not_size_a_program_by_the_runs_in_which_it_skipped_work():
    _, text, request = said("--fit", "asks 1000 2000")
    assert "may have skipped work" in text
    assert request >= 3400


def test_every_run_reads_an_input_file_from_the_same_place_and_output_shows_once(tmp_path):
    (path := tmp_path / "size").write_text("2000\n")
    script = 'read size && echo "$size" && exec "$@" "$size"'
    with path.open() as file:
        done = run("--fit", *SIMULATE, "sh", "-c", script, "sh", *command("plain"), stdin=file)
    assert done.stdout == "2000\n"
    assert "is 2400Mi, to within" in done.stderr
