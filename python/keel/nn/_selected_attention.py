"""NSA's selected branch as a layer of its own, which is what a dense model is converted to."""

# mypy: disable-error-code=import-not-found

from typing import Any

from torch import Tensor

from keel._attention import selected_attention
from keel.nn._self_attention import SelfAttention


class SelectedAttention(SelfAttention):
    """Each head attends to `selected` blocks of its own choice. It has the weights and `options` of `SelfAttention`."""

    def __init__(
        self,
        width: int,
        heads: int,
        kv_heads: int | None = None,
        head_size: int | None = None,
        *,
        block: int = 64,
        selected: int = 24,
        **options: Any,
    ) -> None:
        super().__init__(width, heads, kv_heads, head_size, **options)
        self.block, self.selected = block, selected

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, gates: Tensor | None, cu_seqlens: Tensor | None) -> Tensor:
        return selected_attention(q, k, v, self.block, self.selected, cu_seqlens=cu_seqlens, scale=self.scale)
