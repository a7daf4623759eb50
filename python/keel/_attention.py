"""Causal attention with grouped queries, on tensors of [batch, length, heads, size].

bf16 and fp16 on a GPU run on keel's kernels. Everything else, and any call with `reference=True`, runs in plain ATen.
Queries that are shorter than their keys are those of the last tokens. `cu_seqlens` packs several documents into a batch
of one: it is [documents + 1], and rises from 0 to the length. `scale` is 1 / sqrt(key size) by default.
"""

# mypy: disable-error-code=import-not-found

from typing import Literal

from torch import Tensor

from keel._library import ops


def window_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    window: int,
    *,
    cu_seqlens: Tensor | None = None,
    scale: float | None = None,
    reference: bool = False,
) -> Tensor:
    """The query at t sees keys t - window + 1 to t."""
    return ops.window_attention(q, k, v, window, cu_seqlens=cu_seqlens, scale=scale, reference=reference)


def compress(x: Tensor, span: int = 32, stride: int = 16, *, cu_seqlens: Tensor | None = None) -> Tensor:
    """[batch, spans, heads, size]: entry i is the mean of the `span` tokens from i * stride on.

    With `cu_seqlens`, the spans of the documents lie end to end, and are padded to length // stride + 1.
    """
    return ops.compress(x, span, stride, cu_seqlens=cu_seqlens)


def choose_blocks(
    q: Tensor,
    k_compressed: Tensor,
    v_compressed: Tensor,
    span: int = 32,
    stride: int = 16,
    block: int = 64,
    selected: int = 16,
    *,
    cu_seqlens: Tensor | None = None,
    scale: float | None = None,
    reference: bool = False,
) -> Tensor:
    """int32 [batch, length, kv heads, selected]: the blocks that each query reads, and -1 where there are too few."""
    sizes = span, stride, block, selected
    return ops.choose_blocks(
        q, k_compressed, v_compressed, *sizes, cu_seqlens=cu_seqlens, scale=scale, reference=reference
    )


def selected_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    block: int = 64,
    selected: int = 24,
    *,
    cu_seqlens: Tensor | None = None,
    scale: float | None = None,
    reference: bool = False,
) -> Tensor:
    """The selected branch alone. Each query head chooses its own blocks, by its greatest logit in each."""
    return ops.selected_attention(q, k, v, block, selected, cu_seqlens=cu_seqlens, scale=scale, reference=reference)


def sparse_attention(
    q: Tensor,
    k_compressed: Tensor,
    v_compressed: Tensor,
    k_selected: Tensor,
    v_selected: Tensor,
    k_window: Tensor,
    v_window: Tensor,
    gates: Tensor,
    span: int = 32,
    stride: int = 16,
    block: int = 64,
    selected: int = 16,
    window: int = 512,
    *,
    cu_seqlens: Tensor | None = None,
    scale: float | None = None,
    reference: bool = False,
    choice: Literal["compressed", "keys"] = "compressed",
) -> Tensor:
    """Native Sparse Attention: three branches, weighted by `gates` [batch, length, heads, 3], none negative.

    The compressed keys and values have the shape that `compress` gives, but may be any function of each span's tokens.
    `choice` says what scores the blocks: the compressed branch, as in the paper, or the selected branch's own keys.
    """
    tensors = q, k_compressed, v_compressed, k_selected, v_selected, k_window, v_window, gates
    sizes = span, stride, block, selected, window
    return ops.sparse_attention(
        *tensors, *sizes, cu_seqlens=cu_seqlens, scale=scale, reference=reference, choice=choice
    )
