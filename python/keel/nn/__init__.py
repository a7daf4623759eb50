"""Attention layers. Their weights have the names and shapes of those in keel's own checkpoints."""

from keel.nn._native_sparse_attention import NativeSparseAttention
from keel.nn._selected_attention import SelectedAttention
from keel.nn._self_attention import Cache, KvCache, SelfAttention

__all__ = ["Cache", "KvCache", "NativeSparseAttention", "SelectedAttention", "SelfAttention"]
