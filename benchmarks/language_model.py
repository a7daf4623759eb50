"""A training step of the model in configs/lm-nsa.yaml with dense attention, under torch.compile."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

from typing import NamedTuple

import torch
from harness import Bench, TrainingStep
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention, silu

VOCABULARY = 256


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    kv_heads: int
    feed_forward: int

    @property
    def head_size(self) -> int:
        return self.width // self.heads


GPU_SIZES = Sizes(layers=12, width=768, heads=12, kv_heads=2, feed_forward=2048)
CPU_SIZES = Sizes(layers=2, width=32, heads=4, kv_heads=2, feed_forward=64)


def rope_table(tokens: int, head_size: int, device: str) -> Tensor:
    """[2, tokens, 1, head_size / 2]: the cosines and the sines."""
    frequencies = 10_000 ** (-torch.arange(0, head_size, 2, device=device) / head_size)
    angles = torch.arange(tokens, device=device)[:, None, None] * frequencies
    return torch.stack([angles.cos(), angles.sin()])


def rope(x: Tensor, table: Tensor) -> Tensor:
    """Rotates element i of each head with element i + head_size / 2. x is [batch, tokens, heads, head_size]."""
    low, high = x.chunk(2, dim=3)
    return torch.cat([low * table[0] - high * table[1], high * table[0] + low * table[1]], dim=3).type_as(x)


class Block(nn.Module):
    def __init__(self, sizes: Sizes, *, qk_norm: bool = False) -> None:
        super().__init__()
        self.head_size = sizes.head_size
        self.head_counts = [sizes.heads, sizes.kv_heads, sizes.kv_heads]
        self.attention_norm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.to_qkv = nn.Linear(sizes.width, sum(self.head_counts) * sizes.head_size, bias=False)
        self.query_norm = nn.RMSNorm(sizes.head_size, eps=1e-5) if qk_norm else nn.Identity()
        self.key_norm = nn.RMSNorm(sizes.head_size, eps=1e-5) if qk_norm else nn.Identity()
        self.from_heads = nn.Linear(sizes.width, sizes.width, bias=False)
        self.feed_forward_norm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.to_hidden = nn.Linear(sizes.width, 2 * sizes.feed_forward, bias=False)
        self.from_hidden = nn.Linear(sizes.feed_forward, sizes.width, bias=False)

    def forward(self, x: Tensor, table: Tensor) -> Tensor:
        heads = self.to_qkv(self.attention_norm(x)).unflatten(2, (-1, self.head_size))
        q, k, v = heads.split(self.head_counts, dim=2)
        q, k = rope(self.query_norm(q), table), rope(self.key_norm(k), table)
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))
        attended = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        gate, up = self.to_hidden(self.feed_forward_norm(x)).chunk(2, dim=2)
        return x + self.from_hidden(silu(gate) * up)


class LanguageModel(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, sizes.width)
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.head = nn.Linear(sizes.width, VOCABULARY, bias=False)

    def forward(self, ids: Tensor, table: Tensor) -> Tensor:
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x, table)
        return self.head(self.norm(x))


def time_step(bench: Bench, batch: int, tokens: int) -> float:
    sizes = GPU_SIZES if bench.on_gpu else CPU_SIZES
    with torch.device(bench.device):
        model = LanguageModel(sizes)
        text = torch.randint(VOCABULARY, (batch, tokens + 1))
    bench.compile_each(model.blocks)
    table = rope_table(tokens, sizes.head_size, bench.device)
    inputs, labels = text[:, :-1].contiguous(), text[:, 1:].flatten()
    step = TrainingStep(bench, model, lambda: cross_entropy(model(inputs, table).flatten(0, 1), labels))
    ms = bench.wall_ms(step, 2, 5)
    bench.report(
        peer="lm/dense-compiled",
        tokens=tokens,
        step_ms=ms,
        tokens_s=1e3 * batch * tokens / ms,
        loss=step.last_loss(),
        **bench.memory(),
    )
    return ms


def suite(bench: Bench) -> None:
    for batch, tokens in [(32, 2048), (1, 65536)] if bench.on_gpu else [(2, 32)]:
        with bench.case(f"lm {tokens}"):
            time_step(bench, batch, tokens)
