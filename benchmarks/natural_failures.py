#!/usr/bin/env python3
"""Measures the divergence guard and rollback on small runs that go wrong by themselves, and on odd but healthy ones.

benchmarks/natural_failures.py build/keel --text novels.txt --table data/supercon.csv --out runs/failures

Each case runs with guards.divergence=warn, which shows both how it ends and whether the guard would have stopped it.
A case that is caught or ends badly then runs with guards.recovery=rollback. docs/performance.md has the results.
"""

import argparse
import json
import math
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CONFIGS = {"lm": "lm-tiny", "vae": "quickstart"}
ATTENTIONS = ["full", "window", "nsa"]
TUNING_RATES = ["3e-3", "1e-2", "3e-2"]
COMMON = (
    "train.steps=500 train.warmup_steps=30 train.precision=bf16 train.log_every=1 train.eval_every=0"
    " train.checkpoint_every=50 guards.divergence=warn"
)
SIZES = {
    "lm": "train.batch_size=8 data.validation_tokens=32768",
    "vae": "model.max_elements=8 model.max_digits=8 model.max_tokens=39 scheduled_sampling.mode=off",
}

# A case is a task, a setting, and config keys. Runs in one setting share their data and first weights.
RISKY = [
    ("lm", "scratch", "train.lr=2 train.final_lr_share=1"),
    ("lm", "scratch", "train.lr=10 train.warmup_steps=500"),
    ("lm", "scratch", "train.lr=3e3"),
    ("lm", "scratch", "train.lr=1 train.warmup_steps=0"),
    ("lm", "scratch", "train.lr=1 train.warmup_steps=200 train.clip=0 train.weight_decay=0 train.final_lr_share=1"),
    ("lm", "scratch", "train.lr=0.5 train.precision=fp16 train.weight_decay=0"),
    ("lm", "poisoned", "train.lr=0.5 train.clip=0 train.beta2=0.999 train.weight_decay=0 train.final_lr_share=1"),
    ("lm", "tuning", "train.lr=0.3 train.warmup_steps=0"),
    ("vae", "scratch", "train.lr=1"),
    ("vae", "scratch", "train.lr=5 train.warmup_steps=500"),
    ("vae", "scratch", "train.lr=0.3 train.warmup_steps=0 train.clip=0"),
    ("vae", "scratch", "train.lr=0.3 train.precision=fp16 train.weight_decay=0"),
    ("vae", "tuning", "train.lr=0.1 train.final_lr_share=1"),
]
ODD = [
    ("lm", "scratch", "train.batch_size=1"),
    ("lm", "scratch", "train.lr=2e-2 train.warmup_steps=0 train.clip=0"),
    ("lm", "scratch", "train.precision=fp16 train.lr=1e-5"),
    ("lm", "poisoned", "train.batch_size=1"),
    ("lm", "new-corpus", "train.lr=3e-3"),
    ("lm", "tuning", "train.lr=1e-2 train.warmup_steps=0"),
    ("lm", "tuning", "train.lr=1e-5 train.batch_size=1 data.sequence_length=32"),
    ("vae", "scratch", "train.batch_size=1"),
    ("vae", "scratch", "loss.kl=2 loss.kl_warmup_steps=500"),
    ("vae", "scratch", "scheduled_sampling.mode=exact scheduled_sampling.delay_steps=300 scheduled_sampling.steps=1"),
    ("vae", "tuning", "train.lr=2e-5 train.batch_size=1"),
    ("vae", "tuning", "loss.kl=1 loss.kl_warmup_steps=400"),
]


@dataclass(frozen=True)
class Case:
    task: str
    attention: str
    setting: str
    keys: str


@dataclass
class Result:
    loss: float  # Of the last validation; infinite if the run was stopped or the loss is not finite.
    caught_at: int | None  # The step at which a guard stopped the run, or divergence would have.
    rollbacks: int


def lines_of(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


class Trials:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.out: Path = options.out
        self.out.mkdir(parents=True)
        text = options.text.read_bytes()
        split = text.index(b"\n", len(text) * 19 // 20)
        middle = text.index(b"\n", split // 2)
        noise = bytes(random.Random(0).choices(range(33, 127), k=split // 20))
        (self.out / "clean.txt").write_bytes(text[:split])
        (self.out / "val.txt").write_bytes(text[split:])
        (self.out / "poisoned.txt").write_bytes(text[:middle] + noise + b"=" * len(noise) + text[middle:split])
        self.folders: dict[Case, Path] = {}

    def base(self, case: Case) -> Case:
        return Case(case.task, case.attention, "scratch", f"train.lr={TUNING_RATES[0]}")

    def overrides(self, case: Case) -> list[str]:
        keys = [*f"{COMMON} {SIZES[case.task]}".split(), f"model.attention={case.attention}"]
        keys.append(f"train.seed={self.options.seed + (case.setting != 'scratch')}")
        if case.task == "vae":
            keys += ["data.synthetic_rows=0", f"data.path={self.options.table}"]
        elif case.setting != "new-corpus":
            text = self.out / ("poisoned.txt" if case.setting == "poisoned" else "clean.txt")
            keys += ["data.synthetic_documents=0", f"data.path={text}", f"data.validation_path={self.out}/val.txt"]
        if case.setting in ("tuning", "new-corpus"):
            keys.append(f"train.init_from={self.folders[self.base(case)]}")
        return keys + case.keys.split()

    def train(self, case: Case) -> Result:
        folder = self.folders[case]
        command = [self.options.keel, "train", CONFIGS[case.task], "--out", folder]
        command += [word for key in self.overrides(case) for word in ("--set", key)]
        done = subprocess.run(
            command, capture_output=True, text=True, check=False, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        if done.returncode not in (0, 3):
            raise RuntimeError(f"{case} exited {done.returncode}:\n{done.stderr}")
        (folder / "log.txt").write_text(done.stderr)
        events = lines_of(folder / "events.jsonl")
        stops = [event["step"] for event in events if event["action"] == "stop" or event["guard"] == "divergence"]
        loss = lines_of(folder / "metrics.jsonl")[-1]["loss"] if done.returncode == 0 else None
        rollbacks = sum(event["action"] == "rollback" for event in events)
        return Result(math.inf if loss is None else loss, min(stops, default=None), rollbacks)

    def train_all(self, cases: list[Case]) -> dict[Case, Result]:
        for case in cases:
            self.folders[case] = self.out / str(len(self.folders))
        with ThreadPoolExecutor(self.options.jobs) as pool:
            return dict(zip(cases, pool.map(self.train, cases), strict=True))


def with_keys(case: Case, keys: str) -> Case:
    return Case(case.task, case.attention, case.setting, keys)


def untrained(case: Case) -> Case:
    """The same model and loss, validated as it begins."""
    kept = [key for key in case.keys.split() if key.startswith(("loss.", "data."))]
    return with_keys(case, " ".join([*kept, "train.steps=1", "train.lr=1e-12"]))


def healing(case: Case) -> Case:
    return with_keys(case, case.keys + " guards.divergence=stop guards.recovery=rollback")


def measure(trials: Trials) -> list[dict[str, Any]]:
    risky, odd = ([Case(t, a, s, keys) for t, s, keys in group for a in ATTENTIONS] for group in (RISKY, ODD))
    results = trials.train_all(list(dict.fromkeys(map(trials.base, risky))))
    tuning = [with_keys(case, f"train.lr={rate}") for case in risky for rate in TUNING_RATES]
    pending = dict.fromkeys([*tuning, *risky, *odd, *map(untrained, risky + odd)])
    results |= trials.train_all([case for case in pending if case not in results])

    def ends_worse(case: Case) -> bool:
        return results[case].loss > results[untrained(case)].loss

    results |= trials.train_all([healing(case) for case in risky if ends_worse(case) or results[case].caught_at])
    rows = []
    for case in risky + odd:
        row = vars(case) | {"folder": str(trials.folders[case]), "kind": "risky" if case in risky else "odd"}
        row |= vars(results[case]) | {"began": results[untrained(case)].loss, "ends_worse": ends_worse(case)}
        if case in risky:
            row["tuned"] = min(results[with_keys(case, f"train.lr={rate}")].loss for rate in TUNING_RATES)
        if healed := results.get(healing(case)):
            row |= {"healed": healed.loss, "rollbacks": healed.rollbacks}
        rows.append(row)
    return rows


def summary(rows: list[dict[str, Any]]) -> dict[str, str]:
    def share(group: list[dict[str, Any]], passed: Any) -> str:
        return f"{sum(bool(passed(row)) for row in group)} of {len(group)}"

    risky = [row for row in rows if row["kind"] == "risky"]
    worse = [row for row in risky if row["ends_worse"]]
    poor = [row for row in risky if not row["ends_worse"] and row["loss"] > 1.1 * row["tuned"]]
    healthy = [row for row in rows if row["kind"] == "odd"]
    return {
        "end worse than they began, and are caught": share(worse, lambda row: row["caught_at"]),
        "of those, healed to within 10% of a tuned run": share(worse, lambda row: row["healed"] <= 1.1 * row["tuned"]),
        "end better than they began but 10% above a tuned run, and are caught": share(poor, lambda r: r["caught_at"]),
        "of those, healed likewise": share(poor, lambda row: row.get("healed", math.inf) <= 1.1 * row["tuned"]),
        "odd but healthy, and stopped": share(healthy, lambda row: row["caught_at"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("keel", type=Path)
    parser.add_argument("--text", type=Path, required=True, help="a few megabytes of prose")
    parser.add_argument("--table", type=Path, required=True, help="formulas with Tc")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the runs and results.jsonl")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    rows = measure(Trials(options))
    (options.out / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name, count in summary(rows).items():
        print(f"{name}: {count}")


if __name__ == "__main__":
    main()
