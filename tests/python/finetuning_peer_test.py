"""The fine-tuning peers of benchmarks/, at their size for the CPU."""

import json
import math
import sys
from pathlib import Path

from support import PACKAGES, InFolder

BASELINES = Path(__file__).resolve().parents[2] / "benchmarks/baselines.py"


class Cpu(InFolder):
    def test_one_peer_trains_every_weight_and_the_other_only_adapters(self) -> None:
        environment = ["env", f"PYTHONPATH={PACKAGES}"]
        result = self.run_program(*environment, sys.executable, BASELINES, "finetune", "--device", "cpu")
        full, lora = (json.loads(line) for line in result.stdout.splitlines())

        # Two layers of width 64, with 16 and 8 heads of size 8, and 1,024 tokens.
        matrices = 2 * [(64, 128), (64, 64), (64, 64), (128, 64), (64, 192), (64, 192), (192, 64)]
        norms = 2 * (64 + 64 + 8 + 8) + 64
        self.assertEqual(full["trained"], sum(map(math.prod, matrices)) + norms + 1024 * 64)
        self.assertEqual(lora["trained"], 16 * sum(map(sum, matrices)))

    def test_the_generation_peer_reports_its_rate(self) -> None:
        environment = ["env", f"PYTHONPATH={PACKAGES}"]
        result = self.run_program(*environment, sys.executable, BASELINES, "generate", "--device", "cpu")
        self.assertGreater(json.loads(result.stdout)["tokens_s"], 0)

    def test_the_peers_of_other_families_train(self) -> None:
        environment = ["env", f"PYTHONPATH={PACKAGES}"]
        result = self.run_program(*environment, sys.executable, BASELINES, "finetune-families", "--device", "cpu")
        losses = [json.loads(line)["loss"] for line in result.stdout.splitlines()]
        self.assertEqual(len(losses), 2)
        self.assertLess(max(losses), math.log(1024))
