#!/usr/bin/env python3
"""Whole jobs on a GPU, by the `keel` on the PATH and by a peer, with random weights of a published model's sizes.

    jobs.py dpo TOKENIZER PAIRS.json    Qwen3-0.6B with LoRA, against TRL. The pairs are in ShareGPT's shape.
    jobs.py t5 TOKENIZER                flan-t5-large, against compiled transformers.
    jobs.py chronos ETTh1.csv           A backtest with Chronos-2, against its makers' pipeline.

TOKENIZER is a model's folder. Prints one JSON object for each figure.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from finetuning import random_model
from harness import Bench, CheckError, TrainingStep

STEPS = 24
WARM_UP = 8


def keel(*arguments: object, until: str | None = None) -> list[tuple[float, str]]:
    """Each line that it writes, and the seconds until then. It is killed at a line that holds `until`."""
    start = time.perf_counter()
    lines = []
    command = ["keel", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or []:
            lines.append((time.perf_counter() - start, line))
            if until is not None and until in line:
                process.kill()
                return lines
    if process.returncode != 0:
        raise CheckError("".join(line for _, line in lines[-5:]))
    return lines


def tune(folder: Path, data: Path, *settings: str) -> tuple[list[tuple[float, str]], list[dict[str, Any]]]:
    """keel's output, and the metrics of the steps after the warm-up. Each gains its `seconds`."""
    settings += ("train.steps=1000", "train.log_every=2")
    flags = [f"--set={setting}" for setting in settings]
    lines = keel("tune", folder / "model", data, "--out", folder / "run", "--overwrite", *flags, until=f"step {STEPS}/")
    rows = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    steps = [row for row in rows if row["split"] == "train" and row["step"] > WARM_UP]
    return lines, [row | {"seconds": row["tokens"] / row["tokens_s"]} for row in steps]


def dpo(bench: Bench, folder: Path, tokenizer_folder: str, data: str) -> None:
    import datasets
    import peft
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    model = random_model(bench, torch.bfloat16)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    pairs = json.loads(Path(data).read_text())
    lines, steps = tune(folder, Path(data))
    scoring = next(i for i, (_, line) in enumerate(lines) if "scoring the preference pairs" in line)
    reference_s = lines[scoring + 1][0] - lines[scoring][0]
    pair_s = statistics.median(row["seconds"] for row in steps) / statistics.mean(row["pairs"] for row in steps)
    bench.report(
        job="dpo",
        pairs_s=1 / pair_s,
        reference_s=reference_s,
        in_one_epoch_pairs_s=1 / (pair_s + reference_s / len(pairs)),
        peak_gib=steps[-1]["peak_gib"],
    )

    def messages(*turns: dict[str, str]) -> list[dict[str, str]]:
        roles = {"human": "user", "gpt": "assistant", "system": "system"}
        return [{"role": roles[turn["from"]], "content": turn["value"]} for turn in turns]

    rows = [
        {"prompt": messages(*pair["conversations"])} | {key: messages(pair[key]) for key in ("chosen", "rejected")}
        for pair in pairs
    ]
    ends: list[float] = []

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: object, **__: object) -> None:
            torch.cuda.synchronize()
            ends.append(time.perf_counter())

    # Without recomputation and cuDNN's plan for every length, which would both slow it down.
    torch.backends.cuda.enable_cudnn_sdp(False)
    options = {"max_length": None, "gradient_checkpointing": False, "save_strategy": "no", "disable_tqdm": True}
    batch = 2  # Four of the longest pairs would not fit into 80 GB.
    trl.DPOTrainer(
        model,
        args=trl.DPOConfig(
            folder / "trl", per_device_train_batch_size=batch, max_steps=2 * STEPS, logging_steps=1000, **options
        ),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        callbacks=[Clock()],
    ).train()
    bench.report(
        peer="dpo/trl", pairs_s=batch * (len(ends) - 1 - WARM_UP) / (ends[-1] - ends[WARM_UP]), **bench.memory()
    )


def t5(bench: Bench, folder: Path, tokenizer_folder: str) -> None:
    """The peer pads its 16 examples to 512 and 128 tokens, which is close to the longest of so many."""
    sizes = {"d_model": 1024, "d_ff": 2816, "num_layers": 24, "num_heads": 16, "feed_forward_proj": "gated-gelu"}
    config = transformers.T5Config(**sizes, tie_word_embeddings=False, dropout_rate=0, decoder_start_token_id=0)
    with torch.device(bench.device):
        model = transformers.T5ForConditionalGeneration(config).train()
    model.save_pretrained(folder / "model")
    transformers.AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder / "model")
    words = ["the", "and", "to", "of", "in", "is", "for", "that"]  # Each is one token.

    def text(least: int, most: int) -> str:
        return " ".join(random.choices(words, k=random.randint(least, most) - 1))

    for name, shortest, rows in (("t5/mixed", (32, 8), 9), ("t5/longest", (512, 128), 16)):
        examples = [{"prompt": text(shortest[0], 512), "completion": text(shortest[1], 128)} for _ in range(500)]
        (folder / "data.json").write_text(json.dumps(examples))
        _, steps = tune(folder, folder / "data.json", "lora.rank=0", f"train.batch_size={rows}")
        examples_s = statistics.median(row["tokens_s"] for row in steps) / ((shortest[1] + 128) / 2)
        bench.report(job=name, examples_s=examples_s, peak_gib=steps[-1]["peak_gib"])

    model.lm_head.weight = torch.nn.Parameter(model.shared.weight.detach().clone())  # As flan-t5 has it.
    bench.compile_each(model.encoder.block)
    bench.compile_each(model.decoder.block)
    inputs, labels = (torch.randint(32_000, (16, length), device=bench.device) for length in (512, 128))
    mask = torch.ones_like(inputs)
    step = TrainingStep(bench, model, lambda: model(inputs, mask, labels=labels, use_cache=False).loss)
    bench.report(peer="t5/compiled", examples_s=16e3 / bench.wall_ms(step, 3, 7), **bench.memory())


def chronos(bench: Bench, folder: Path, table: str) -> None:
    """keel's start, with its baselines, is the time of a backtest with one origin."""
    import pandas as pd
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model, Chronos2Pipeline

    own = {"context_length": 8192, "max_output_patches": 64, "use_reg_token": True, "use_arcsinh": True}
    own |= dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    levels = {"quantiles": [0.01, *(twentieths / 20 for twentieths in range(1, 20)), 0.99]}
    sizes = {"d_model": 768, "d_kv": 64, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
    Chronos2Model(Chronos2CoreConfig(chronos_config=own | levels, **sizes)).save_pretrained(folder / "model")
    horizon, stride = 96, 12
    first, whole = (
        keel("backtest", folder / "model", table, "--horizon", horizon, "--stride", step, "--json")
        for step in (10**6, stride)
    )
    origins = next(json.loads(line) for _, line in whole if line.startswith("{"))["origins"]
    bench.report(job="chronos", origins=origins, seconds=whole[-1][0], without_start_s=whole[-1][0] - first[-1][0])

    values = torch.tensor(pd.read_csv(table, index_col=0).to_numpy().T, dtype=torch.float32)
    ends = range(values.shape[1] - horizon, 0, -stride)[:origins]
    pipeline = Chronos2Pipeline.from_pretrained(folder / "model", device_map=bench.device)
    histories = [values[:, :end][:, -8192:] for end in ends]
    pipeline.predict(histories[:2], horizon)
    bench.report(
        peer="chronos", without_start_s=bench.wall_ms(lambda: pipeline.predict(histories, horizon), 0, 1) / 1e3
    )


if __name__ == "__main__":
    jobs: dict[str, Callable[..., None]] = {"dpo": dpo, "t5": t5, "chronos": chronos}
    if len(sys.argv) < 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        jobs[sys.argv[1]](Bench("cuda"), Path(scratch), *sys.argv[2:])
