"""Runs shell code as a user would, with the commands on PATH."""

import os
import subprocess
import sys
import sysconfig

# Where this Python's environment has its commands, whether or not it was activated.
PATH = os.pathsep.join(
    [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ["PATH"]]
)
ENVIRONMENT = {**os.environ, "PATH": PATH}


def shell(script, folder):
    """It stops at the first command that fails. Messages are mixed into `stdout`."""
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
