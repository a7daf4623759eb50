"""usage: discovery.py KEEL TABLE.csv. How many experiments a method needs to find one of a table's top 1%.

The table has the columns formula and target, as Matbench's do. README.md has the protocol.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import csv
import json
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

FIRST_ROWS = 30
PICKS = 5

# From the measured rows and the others, the next picks in order.
Method = Callable[[list[int], list[int]], list[int]]


class Table:
    def __init__(self, keel: str, file: Path, folder: Path) -> None:
        self.keel, self.folder = keel, folder
        rows = list(csv.DictReader(file.read_text().splitlines()))
        self.formulas = [row["formula"] for row in rows]
        self.values = np.array([float(row["target"]) for row in rows])
        features = self.run("featurize", str(file)).splitlines()[1:]
        magpie = np.array([cells[1:] for cells in csv.reader(features)], float)
        varying = magpie[:, magpie.std(0) > 1e-9]
        self.features = (varying - varying.mean(0)) / varying.std(0)

    def run(self, *words: str) -> str:
        return subprocess.run([self.keel, *words], check=True, capture_output=True, text=True).stdout

    def by_keel(self, measured: list[int], others: list[int]) -> list[int]:
        known, candidates, run = (self.folder / name for name in ("known.csv", "candidates.csv", "run"))
        known.write_text("formula,target\n" + "".join(f"{self.formulas[i]},{self.values[i]}\n" for i in measured))
        candidates.write_text("id,formula\n" + "".join(f"{i},{self.formulas[i]}\n" for i in others))
        self.run("train", "property", "--set", f"data.path={known}", "--out", str(run), "--overwrite")
        picks = self.run("suggest", str(run), str(candidates), "--maximize", "target", "--count", str(PICKS))
        return [int(row["id"]) for row in csv.DictReader(picks.splitlines())]

    def by_improvement(self, measured: list[int], others: list[int], mean: Any, deviation: Any) -> list[int]:
        gain, deviation = mean - self.values[measured].max(), np.maximum(deviation, 1e-9)
        expected = gain * norm.cdf(gain / deviation) + deviation * norm.pdf(gain / deviation)
        return [others[i] for i in np.argsort(-expected, kind="stable")[:PICKS]]

    def by_trees(self, measured: list[int], others: list[int]) -> list[int]:
        forest = ExtraTreesRegressor(random_state=0).fit(self.features[measured], self.values[measured])
        votes = np.stack([tree.predict(self.features[others]) for tree in forest.estimators_])
        return self.by_improvement(measured, others, votes.mean(0), votes.std(0))

    def by_process(self, measured: list[int], others: list[int]) -> list[int]:
        matern = kernels.Matern(np.sqrt(self.features.shape[1]), nu=2.5)
        process = GaussianProcessRegressor(kernels.ConstantKernel() * matern + kernels.WhiteKernel(), normalize_y=True)
        process.fit(self.features[measured], self.values[measured])
        return self.by_improvement(measured, others, *process.predict(self.features[others], return_std=True))

    def picks_needed(self, method: Method, seed: int) -> int:
        ordinary = np.flatnonzero(self.values < np.quantile(self.values, 0.8))
        measured: list[int] = np.random.default_rng(seed).choice(ordinary, FIRST_ROWS, replace=False).tolist()
        while True:
            for pick in method(measured, sorted(set(range(len(self.values))) - set(measured))):
                measured.append(pick)
                if self.values[pick] >= np.quantile(self.values, 0.99):
                    return len(measured) - FIRST_ROWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keel")
    parser.add_argument("table", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        table = Table(arguments.keel, arguments.table, Path(folder))
        best = np.count_nonzero(table.values >= np.quantile(table.values, 0.99))
        print(json.dumps({"method": "random", "mean": (len(table.values) - FIRST_ROWS + 1) / (best + 1)}))
        methods = {"extra trees": table.by_trees, "Gaussian process": table.by_process, "keel": table.by_keel}
        for name, method in methods.items():
            start = time.monotonic()
            picks = [table.picks_needed(method, seed) for seed in range(arguments.seeds)]
            rounds = sum(-(-count // PICKS) for count in picks)
            figures = {"mean": np.mean(picks), "error": np.std(picks) / len(picks) ** 0.5, "median": np.median(picks)}
            print(json.dumps({"method": name, **figures, "round_s": (time.monotonic() - start) / rounds}), flush=True)


if __name__ == "__main__":
    main()
