#!/usr/bin/env python3
"""Trains the model of configs/lm-fast.yaml with its recipe in compiled PyTorch, and prints one JSON object.

It reads the shards of `keel tokenize`, and validates on every token of the second, as keel does. `seconds` leaves out
the validation, and the first two steps, which compile and take `warm_up_seconds`. With --device cpu the model is tiny.
"""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import argparse
import math
import struct
from pathlib import Path
from typing import NamedTuple

import torch
from harness import Bench
from language_model import CPU_SIZES, Block, Sizes, rope_table
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, pad

GPU_SIZES = Sizes(layers=8, width=512, heads=4, kv_heads=1, feed_forward=1536)
NO_LABEL = -100
COMPILING_STEPS = 2


class Recipe(NamedTuple):
    """The config's keys of the same names."""

    steps: int = 1000
    batch_size: int = 16
    sequence_length: int = 2048
    lr: float = 3e-3
    adamw_lr_factor: float = 1.5
    warmup_steps: int = 20
    cooldown_share: float = 0.5

    def lr_share(self, step: int) -> float:
        """Steps count from 1."""
        return min(step / self.warmup_steps, 1, (self.steps - step) / (self.cooldown_share * self.steps))


class Shard(NamedTuple):
    ids: Tensor
    vocabulary: int


def read_shard(path: Path) -> Shard:
    """docs/text-data.md describes the header."""
    content = bytearray(path.read_bytes())
    if not content.startswith(b"\x89KEELTOK\x01\0\0\0"):
        raise SystemExit(f"{path} is no shard of `keel tokenize`")
    bits, count, vocabulary = struct.unpack_from("<IQq", content, 12)
    ids = torch.frombuffer(content, dtype=torch.uint16 if bits == 16 else torch.int32, count=count, offset=128)
    return Shard(ids.long(), vocabulary)


class Model(nn.Module):
    """A Qwen 3 with a tied head, initialized as keel does it: every block starts as the identity."""

    def __init__(self, sizes: Sizes, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.embedding = nn.Embedding(64 * math.ceil(vocabulary / 64), sizes.width)
        self.blocks = nn.ModuleList(Block(sizes, qk_norm=True) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, eps=1e-5)
        nn.init.normal_(self.embedding.weight, std=0.02)
        for block in self.blocks:
            for first, last in [(block.to_qkv, block.from_heads), (block.to_hidden, block.from_hidden)]:
                nn.init.normal_(first.weight, std=0.55 / math.sqrt(sizes.width))
                nn.init.zeros_(last.weight)

    def forward(self, ids: Tensor, table: Tensor) -> Tensor:
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x, table)
        return x

    def nats(self, x: Tensor, labels: Tensor) -> Tensor:
        logits = linear(self.norm(x), self.embedding.weight[: self.vocabulary])
        return cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=NO_LABEL, reduction="sum")


def optimizers_of(model: Model, recipe: Recipe) -> list[torch.optim.Optimizer]:
    matrices = [weight for weight in model.blocks.parameters() if weight.dim() == 2]
    others = [model.embedding.weight, *(weight for weight in model.parameters() if weight.dim() == 1)]
    return [
        torch.optim.Muon(matrices, recipe.lr, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, recipe.lr * recipe.adamw_lr_factor, (0.9, 0.95), weight_decay=0, fused=True),
    ]


def pretrain(bench: Bench, train: Shard, validation: Shard, recipe: Recipe, seed: int) -> dict[str, float]:
    sizes, length = GPU_SIZES if bench.on_gpu else CPU_SIZES, recipe.sequence_length
    step_tokens = recipe.batch_size * length
    torch.manual_seed(seed)
    with torch.device(bench.device):
        model = Model(sizes, train.vocabulary)
    bench.compile_each(model.blocks)
    head = torch.compile(model.nats, dynamic=False, backend=bench.backend)
    table = rope_table(length, sizes.head_size, bench.device)

    def nats_of(rows: Tensor) -> Tensor:
        with torch.autocast(bench.device, torch.bfloat16, enabled=bench.on_gpu):
            return head(model(rows[:, :-1].clamp_min(0), table), rows[:, 1:].contiguous())

    rows = train.ids.to(bench.device).unfold(0, length + 1, length)
    epochs = math.ceil(recipe.steps * recipe.batch_size / len(rows))
    order = torch.cat([torch.randperm(len(rows)) for _ in range(epochs)]).to(bench.device)
    batches = iter(order.split(recipe.batch_size))
    optimizers = optimizers_of(model, recipe)
    schedules = [torch.optim.lr_scheduler.LambdaLR(one, lambda done: recipe.lr_share(done + 1)) for one in optimizers]

    def take_steps(count: int) -> None:
        for _ in range(count):
            (nats_of(rows[next(batches)]) / step_tokens).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()

    warm_up_seconds = bench.wall_ms(lambda: take_steps(COMPILING_STEPS), 0, 1) / 1e3
    seconds = bench.wall_ms(lambda: take_steps(recipe.steps - COMPILING_STEPS), 0, 1) / 1e3

    # Whole batches, with gradients still on, are what has been compiled.
    labels = len(validation.ids) - 1
    padded = pad(validation.ids.to(bench.device), (0, -labels % step_tokens), value=NO_LABEL)
    nats = sum(nats_of(batch).item() for batch in padded.unfold(0, length + 1, length).split(recipe.batch_size))
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "tokens": recipe.steps * step_tokens,
        "warm_up_seconds": warm_up_seconds,
        "seconds": seconds,
        "tokens_s": (recipe.steps - COMPILING_STEPS) * step_tokens / seconds,
        "validation_tokens": labels,
        "val_loss": nats / labels,
        **bench.memory(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("validation", type=Path)
    parser.add_argument("--steps", type=int, default=Recipe().steps)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    if options.steps <= COMPILING_STEPS:
        parser.error(f"--steps must be above {COMPILING_STEPS}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu trains a tiny model without one")
    bench = Bench(options.device)
    recipe = Recipe(options.steps) if bench.on_gpu else Recipe(options.steps, batch_size=2, sequence_length=64)
    result = pretrain(bench, read_shard(options.train), read_shard(options.validation), recipe, options.seed)
    bench.report(peer="pretrain/muon-compiled", **result)


if __name__ == "__main__":
    main()
