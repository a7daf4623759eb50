"""A training step of the formula VAE's decoder alone: teacher forced, and with scheduled sampling."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

from typing import NamedTuple

import torch
from harness import Bench, TrainingStep
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, gelu, scaled_dot_product_attention

VOCABULARY = 100
FORCING_RATIO = 0.5


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    feed_forward: int
    memory_tokens: int
    tokens: int


GPU_SIZES = Sizes(layers=6, width=512, heads=8, feed_forward=2048, memory_tokens=16, tokens=50)
CPU_SIZES = Sizes(layers=2, width=32, heads=2, feed_forward=64, memory_tokens=3, tokens=6)


class Block(nn.Module):
    """nn.TransformerDecoderLayer with norm_first, but with keel's RMS norms and without its copies between layouts."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.width
        self.heads = sizes.heads
        self.norms = nn.ModuleList(nn.RMSNorm(width, eps=1e-5) for _ in range(3))
        self.self_qkv = nn.Linear(width, 3 * width, bias=False)
        self.self_out = nn.Linear(width, width, bias=False)
        self.cross_q = nn.Linear(width, width, bias=False)
        self.cross_kv = nn.Linear(width, 2 * width, bias=False)
        self.cross_out = nn.Linear(width, width, bias=False)
        self.to_hidden = nn.Linear(width, sizes.feed_forward, bias=False)
        self.from_hidden = nn.Linear(sizes.feed_forward, width, bias=False)

    def attend(self, *qkv: Tensor, causal: bool) -> Tensor:
        q, k, v = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in qkv)
        return scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        x = x + self.self_out(self.attend(*self.self_qkv(self.norms[0](x)).chunk(3, dim=2), causal=True))
        k, v = self.cross_kv(memory).chunk(2, dim=2)
        x = x + self.cross_out(self.attend(self.cross_q(self.norms[1](x)), k, v, causal=False))
        return x + self.from_hidden(gelu(self.to_hidden(self.norms[2](x))))


class Decoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, sizes.width)
        self.positions = nn.Parameter(torch.randn(sizes.tokens, sizes.width))
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.head = nn.Linear(sizes.width, VOCABULARY, bias=False)

    def forward(self, ids: Tensor, memory: Tensor) -> Tensor:
        x = self.embedding(ids) + self.positions[: ids.size(1)]
        for block in self.blocks:
            x = block(x, memory)
        return self.head(self.norm(x))


def rerun_prefixes(decoder: Decoder, truth: Tensor, memory: Tensor, forcing_ratio: float) -> Tensor:
    """Scheduled sampling as it is usually written: each position's logits come from a pass over all inputs so far."""
    forced = torch.rand(truth.shape, device=truth.device) < forcing_ratio
    inputs = truth[:, :1]
    # cuDNN would build a plan for each length of the prefix.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        logits = [decoder(inputs, memory)[:, -1]]
        for position in range(1, truth.size(1)):
            token = truth[:, position].where(forced[:, position], logits[-1].argmax(1))
            inputs = torch.column_stack([inputs, token])
            logits.append(decoder(inputs, memory)[:, -1])
    return torch.stack(logits, dim=1)


def time_step(bench: Bench, peer: str, batch: int) -> None:
    sizes = GPU_SIZES if bench.on_gpu else CPU_SIZES
    with torch.device(bench.device):
        decoder = Decoder(sizes)
        formulas = torch.randint(VOCABULARY, (batch, sizes.tokens + 1))
    memory = bench.randn(batch, sizes.memory_tokens, sizes.width)
    truth, labels = formulas[:, :-1].contiguous(), formulas[:, 1:].flatten()
    if "compiled" in peer:
        bench.compile_each(decoder.blocks)
    samples = peer == "vae/scheduled-sampling"

    def compute_loss() -> Tensor:
        logits = rerun_prefixes(decoder, truth, memory, FORCING_RATIO) if samples else decoder(truth, memory)
        return cross_entropy(logits.flatten(0, 1), labels)

    step = TrainingStep(bench, decoder, compute_loss)
    work = bench.graphed(step) if peer.endswith("-graph") else step
    ms = bench.wall_ms(work, 1, 3) if samples else bench.wall_ms(work)
    queued = {"queued_ms": bench.queued_ms(work, 40 if bench.on_gpu else 1)} if peer.endswith("-graph") else {}
    bench.report(peer=peer, batch=batch, step_ms=ms, **queued, loss=step.last_loss(), **bench.memory())


def suite(bench: Bench) -> None:
    for name in ("teacher-forced", "scheduled-sampling", "teacher-forced-graph", "teacher-forced-compiled-graph"):
        for batch in (32, 256) if bench.on_gpu else (4,):
            with bench.case(f"vae/{name} {batch}"):
                time_step(bench, f"vae/{name}", batch)
