"""Chronos-2 against its makers' pipeline."""

# mypy: disable-error-code="import-not-found, import-untyped"

import io
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model, Chronos2Pipeline
from support import InFolder

transformers.logging.disable_progress_bar()
LEVELS = [0.01, 0.1, 0.33, 0.5, 0.975]


def table(lengths: dict[str, int], ahead: int) -> Any:
    """Series from different years, with gaps. `y` and `z` have values below 0, where keel too lets a forecast go."""
    random = np.random.default_rng(1)
    frames = []
    for index, (name, length) in enumerate(lengths.items()):
        steps = np.arange(length + ahead)
        price, flag = random.normal(5, 1, len(steps)), (steps % 11 == 0) * 1.0
        y = 10**index * (np.sin(steps / 4) - price + 3 * flag + random.normal(3, 0.3, len(steps)))
        frame = pd.DataFrame({"y": y, "z": random.normal(0, 1, len(steps)).cumsum() - 5, "price": price, "flag": flag})
        frame.loc[length // 4 : length // 4 + 35, "y"] = np.nan
        frame.loc[length:, ["y", "z"]] = np.nan
        frames.append(frame.assign(id=name, date=pd.date_range(f"{2001 + index}-01-01", periods=len(steps))))
    return pd.concat(frames, ignore_index=True)


class AgainstMakers(InFolder):
    def compare(self, model: Path, lengths: dict[str, int], horizon: int, roles: dict[str, list[str]]) -> None:
        warnings.simplefilter("ignore")
        rows = table(lengths, horizon)
        targets, known = roles["targets"], roles.get("known", [])
        rows = rows[["id", "date", *targets, *known, *roles.get("past", [])]]
        rows.to_csv(self.folder / "t.csv", index=False)
        flags = [f"--{role}={','.join(names)}" for role, names in roles.items()]
        flags += ["--quantiles", ",".join(map(str, LEVELS)), "--series-column", "id", "--horizon", str(horizon)]
        found = pd.read_csv(io.StringIO(self.keel(f"forecast {model} t.csv --device cpu", *flags).stdout))

        is_future = rows.groupby("id").cumcount(ascending=False) < horizon
        expected = Chronos2Pipeline.from_pretrained(model).predict_df(
            rows[~is_future],
            rows[is_future][["id", "date", *known]] if known else None,
            id_column="id",
            timestamp_column="date",
            target=targets,
            prediction_length=horizon,
            quantile_levels=LEVELS,
        )
        self.assertEqual(len(found), len(expected))
        errors = []
        for (name, target), theirs in expected.groupby(["id", "target_name"]):
            own = found[found.series == (name if len(targets) == 1 else f"{name}/{target}")]
            self.assertEqual(own.time.tolist(), theirs.date.dt.strftime("%Y-%m-%d").tolist())
            difference = own[[f"q{level}" for level in LEVELS]].to_numpy() - theirs[list(map(str, LEVELS))].to_numpy()
            errors.append(np.abs(difference).max() / rows[rows.id == name][target].std())
        print(f"error {np.max(errors):.1e};", end=" ", file=sys.stderr)
        self.assertLess(np.max(errors), 1e-4)


class Tiny(AgainstMakers):
    def setUp(self) -> None:
        super().setUp()
        torch.manual_seed(1)
        own = {"context_length": 200, "max_output_patches": 3, "use_reg_token": True, "use_arcsinh": True}
        own |= dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 8)
        quantiles = {"quantiles": [0.01, *(tenths / 10 for tenths in range(1, 10)), 0.99], "time_encoding_scale": 150}
        sizes = {"d_model": 32, "d_kv": 12, "d_ff": 48, "num_layers": 2, "num_heads": 2, "initializer_factor": 0.5}
        model = Chronos2Model(Chronos2CoreConfig(chronos_config=own | quantiles, rope_theta=500, **sizes))
        with torch.no_grad():
            for name, weight in model.named_parameters():
                weight += 0.1 * torch.randn_like(weight)
                if name.startswith("output"):  # Its results go through sinh, and are to be of the series' size.
                    weight *= 0.3
        self.model = self.folder / "tiny"
        model.save_pretrained(self.model)

    def test_series_alone_in_groups_and_with_covariates(self) -> None:
        lengths = {"a": 61, "b": 300, "c": 63}
        self.compare(self.model, lengths, 5, {"targets": ["y"]})
        self.compare(self.model, lengths, 24, {"targets": ["y", "z"]})
        self.compare(self.model, lengths, 13, {"targets": ["y"], "known": ["price", "flag"], "past": ["z"]})

    def test_horizons_past_one_pass(self) -> None:
        self.compare(self.model, {"a": 61, "b": 190}, 59, {"targets": ["y"], "known": ["price"], "past": ["z"]})

    def test_it_is_tuned_whole_and_with_lora_under_the_guards(self) -> None:
        table({"a": 300, "b": 400}, 0).drop(columns="z").to_csv(self.folder / "t.csv", index=False)
        self.keel("import tiny --out base")
        columns = "--targets y --known price,flag --device cpu"
        train = f"train base/config.yaml --set data.path=t.csv {columns} --set train.steps=60 --set train.lr=1e-2"

        def backtest(model: str) -> Any:
            line = f"backtest {model} t.csv --horizon 8 --json {columns} --set forecast.calibrate=false"
            return json.loads(self.keel(line).stdout.splitlines()[0])["quantile_loss_z"]

        self.assertEqual(backtest("base"), backtest("tiny"))
        for run, settings in {"whole": "", "lora": "--set lora.rank=4"}.items():
            self.keel(f"{train} --out {run} {settings}")
            self.assertLess(backtest(run), 0.9 * backtest("base"))
            self.assertIn("newest rows", self.keel(f"forecast {run} t.csv --horizon 8 --set data.known=[]").stderr)
        self.assertIn("non_finite_loss", self.keel(f"{train} --out broken --inject nan-value@3", code=3).stderr)
        self.assertIn("Reproduced", self.keel("replay broken/crashes/step-3").stdout)

    def test_another_chronos_is_refused(self) -> None:
        config = json.loads((self.model / "config.json").read_text())
        del config["chronos_config"]["output_patch_size"]
        (self.model / "config.json").write_text(json.dumps(config))
        self.assertIn("keel takes Chronos-2", self.keel("forecast tiny t.csv --horizon 1", code=2).stderr)


class Published(AgainstMakers):
    def test_the_published_weights(self) -> None:
        model = Path(os.environ["KEEL_MODELS"]) / "chronos-2"
        if not model.is_dir():
            self.skipTest(f"needs {model}, which scripts/test downloads")
        self.compare(model, {"a": 150, "b": 8300}, 28, {"targets": ["y"]})
        self.compare(model, {"a": 150, "b": 333}, 40, {"targets": ["y", "z"], "known": ["flag"], "past": ["price"]})
        self.compare(model, {"a": 100}, 1040, {"targets": ["y"]})
