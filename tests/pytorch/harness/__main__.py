"""`make pytorch`: `gpufence run` with these arguments, on a simulated GPU."""

import os
import sys
from pathlib import Path

from tests.cluster.harness.tools import ClusterError
from tests.pytorch.harness.python import environment

if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit("Name a program, as in: make pytorch ARGS='--memory 4Gi -- python FILE'")
    try:
        variables = environment()
    except ClusterError as error:
        sys.exit(f"Could not fetch PyTorch: {error}")
    gpufence = Path(sys.executable).with_name("gpufence")
    # Of two --simulate options, the later counts.
    command = [gpufence, "run", "--simulate=1x24Gi,context=400Mi", *sys.argv[1:]]
    os.execve(gpufence, command, variables)
