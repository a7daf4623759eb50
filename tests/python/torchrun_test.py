"""keel under PyTorch's own launcher."""

import json
import os
import subprocess
import sys

from support import BUILD, PACKAGES, InFolder, free_port

# In the first attempt, rank 1 is killed once there is a checkpoint. Its agent counts a restart, and the other does not.
WORKER = """
if [[ -e last-step ]]; then
  exec "$@" --resume --stop-after "$(<last-step)"
elif ((RANK == 1)); then
  (
    until [[ -d run/checkpoints/step-2 ]]; do sleep 0.01; done
    kill -STOP $$
    echo $(($(wc -l <run/metrics.jsonl) + 4)) >last-step
    kill -KILL $$
  ) &
fi
exec "$@"
"""


class Cpu(InFolder):
    def torchrun(self, options: str, code: int = 0) -> str:
        port = free_port()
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


class TwoAgents(InFolder):
    def test_the_job_recovers_though_only_one_agent_counts_the_restart(self) -> None:
        launcher = (
            "-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --max-restarts 1 --local-addr 127.0.0.1 "
            f"--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{free_port()} --rdzv-id test --no-python"
        )
        training = (
            "train lm-tiny --device cpu --out run --set data.synthetic_documents=50 --set train.steps=1000000 "
            "--set train.checkpoint_every=2 --set train.keep_checkpoints=1000 --set train.log_every=1 "
            "--set ranks.timeout_seconds=10"
        )
        (self.folder / "worker").write_text(WORKER)
        command = [sys.executable, "-B", *launcher.split(), "bash", "worker", str(BUILD / "keel")]
        variables = {"PYTHONPATH": str(PACKAGES), "KEEL_CACHE": str(self.folder / "cache"), "OMP_NUM_THREADS": "1"}
        with (self.folder / "log").open("a") as log:
            agents = [
                subprocess.Popen(command + training.split(), cwd=self.folder, env=os.environ | variables, stderr=log)
                for _ in range(2)
            ]
        for agent in agents:
            self.addCleanup(agent.terminate)
        codes = [agent.wait(timeout=400) for agent in agents]
        said = (self.folder / "log").read_text()
        self.assertEqual(codes, [0, 0], said)
        self.assertRegex(said, "(?s)resuming after step .*stopped by --stop-after")
