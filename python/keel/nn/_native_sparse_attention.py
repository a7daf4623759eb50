"""Native Sparse Attention (Yuan et al., arXiv 2502.11089) as a layer. docs/attention.md defines it."""

# mypy: disable-error-code=import-not-found, allow-subclassing-any

from typing import Any, Literal

import torch
from torch import Tensor, nn

from keel._attention import compress, sparse_attention
from keel._library import ops
from keel.nn._self_attention import SelfAttention, upcast

_FORCED_GATES = {"uniform": (1 / 3,) * 3, "compressed": (1, 0, 0), "selected": (0, 1, 0), "window": (0, 0, 1)}


class _Mlp(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int, bias: bool) -> None:
        super().__init__(nn.Linear(inputs, hidden, bias), nn.Linear(hidden, outputs, bias))

    def forward(self, x: Tensor) -> Tensor:
        return self[1](nn.functional.gelu(self[0](x)))


class _Compressor(_Mlp):
    """Turns the tokens of a span, [..., span, size], into one key or one value."""

    def __init__(self, span: int, size: int) -> None:
        super().__init__(span * size, 2 * size, size, bias=False)
        self.place_code = nn.Parameter(torch.empty(span, size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.place_code, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward((x + self.place_code.to(x.dtype)).flatten(-2))


class NativeSparseAttention(SelfAttention):
    """The gated sum of a compressed, a selected and a window branch, each with keys and values of its own.

    The sizes, `choice`, `compression`, `gate`, `gate_width` and `force` are those of the config keys `model.nsa.*`. The
    other `options` are those of `SelfAttention`.
    """

    branches = 3
    gate_sample: Tensor | None  # While Guards watch the layer: [count, 4], three gates and the sum of their input.

    def __init__(
        self,
        width: int,
        heads: int,
        kv_heads: int | None = None,
        head_size: int | None = None,
        *,
        span: int = 32,
        stride: int = 16,
        block: int = 64,
        selected: int = 16,
        window: int = 512,
        choice: Literal["compressed", "keys"] = "keys",
        compression: Literal["mean", "mlp"] = "mean",
        gate: Literal["sigmoid", "softmax"] = "sigmoid",
        gate_width: int = 64,
        force: Literal["uniform", "compressed", "selected", "window"] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(width, heads, kv_heads, head_size, window=window, **options)
        for name, value, choices in (
            ("choice", choice, ("compressed", "keys")),
            ("compression", compression, ("mean", "mlp")),
            ("gate", gate, ("sigmoid", "softmax")),
            ("force", force, (None, *_FORCED_GATES)),
        ):
            if value not in choices:
                raise ValueError(f"{name}: expected one of {choices}, found {value!r}")
        self.span, self.stride, self.block, self.selected = span, stride, block, selected
        self.choice, self.gate_function, self.force = choice, gate, force
        self.compress_keys = _Compressor(span, self.head_size) if compression == "mlp" else None
        self.compress_values = _Compressor(span, self.value_size) if compression == "mlp" else None
        self.gate = _Mlp(width, gate_width, 3 * heads, bias=True).requires_grad_(force is None)
        self.register_buffer("gate_sample", None, persistent=False)
        self.out = self._modules.pop("out")  # Guards take the order of the weights for that of the forward pass.

    def _gates(self, x: Tensor) -> Tensor:
        if self.force is not None:
            return upcast(x).new_tensor(_FORCED_GATES[self.force]).expand(*x.shape[:2], self.heads, 3)
        logits = upcast(self.gate(x)).unflatten(2, (3, self.heads)).transpose(2, 3)
        gates = logits.sigmoid() if self.gate_function == "sigmoid" else logits.softmax(3)
        # A buffer, unlike a hook, is filled inside compiled blocks, checkpoints and CUDA graphs alike.
        if self.gate_sample is not None and torch.is_grad_enabled():
            count = self.gate_sample.shape[0]
            places = torch.arange(count, device=x.device)
            tokens = places * (x.shape[0] * x.shape[1]) // count
            inputs = upcast(x.detach().flatten(0, 1)[tokens]).sum(1, keepdim=True)
            self.gate_sample.copy_(torch.cat([gates.detach().flatten(0, 1)[tokens, places % self.heads], inputs], 1))
        return gates

    def _compress(self, x: Tensor, mlp: _Compressor | None, cu_seqlens: Tensor | None) -> Tensor:
        if mlp is None:
            return compress(x, self.span, self.stride, cu_seqlens=cu_seqlens)
        return mlp(ops.spans(x, self.span, self.stride, cu_seqlens=cu_seqlens))

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, gates: Tensor, cu_seqlens: Tensor | None) -> Tensor:
        (k_spans, k_selected, k_window), (v_spans, v_selected, v_window) = k.chunk(3, 2), v.chunk(3, 2)
        k_compressed = self._compress(k_spans, self.compress_keys, cu_seqlens)
        v_compressed = self._compress(v_spans, self.compress_values, cu_seqlens)
        keys = k_compressed, v_compressed, k_selected, v_selected, k_window, v_window
        sizes = self.span, self.stride, self.block, self.selected, self.window
        return sparse_attention(q, *keys, gates, *sizes, cu_seqlens=cu_seqlens, scale=self.scale, choice=self.choice)
