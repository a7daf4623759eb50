"""Runs the suites that are named on the command line, with the torch that keel was built with.

It exits with 77 if all their tests are skipped.
"""

import os
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["KEEL_BUILD"]).resolve()
PACKAGES = Path(os.environ["KEEL_TORCH_DIR"]).parent


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_program(self, *command: str | Path, code: int | None = 0) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"KEEL_CACHE": str(self.folder / "cache"), "OMP_NUM_THREADS": "1"}
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, timeout=800)
        out, err = result.stdout.decode(), result.stderr.decode()
        if code is not None:
            self.assertEqual(result.returncode, code, out + err)
        return subprocess.CompletedProcess(command, result.returncode, out, err)

    def keel(self, line: str, *verbatim: str | Path, code: int = 0) -> subprocess.CompletedProcess[str]:
        return self.run_program(BUILD / "keel", *line.split(), *verbatim, code=code)


if __name__ == "__main__":
    sys.path += [str(PACKAGES), str(BUILD / "tests/wheel")]
    result = unittest.main(module=None, exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else 77 if len(result.skipped) >= result.testsRun else 0)
