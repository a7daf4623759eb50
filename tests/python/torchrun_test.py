"""keel under PyTorch's own launcher."""

import json
import socket
import sys

from support import BUILD, PACKAGES, InFolder


class Cpu(InFolder):
    def torchrun(self, options: str, code: int = 0) -> str:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
        training = f"train lm-tiny --device cpu --out run --set data.synthetic_documents=50 {options}"
        python = ("env", f"PYTHONPATH={PACKAGES}", sys.executable, "-B")
        command = (*python, *launcher.split(), "--no-python", str(BUILD / "keel"), *training.split())
        return self.run_program(*command, code=code).stderr

    def test_a_fault_leaves_a_bundle_and_the_job_resumes(self) -> None:
        self.assertIn("2 ranks of torchrun", self.torchrun("--inject bad-token@3", code=1))
        self.assertEqual(json.loads((self.folder / "run/crashes/step-3/report.json").read_text())["rank"], 1)
        self.assertIn("resuming after step 2", self.torchrun("--resume --stop-after 4"))
        self.assertTrue((self.folder / "run/checkpoints/step-4").is_dir())
