"""keel's attention and guards for PyTorch programs. docs/python.md is the manual."""

from keel import _library, nn  # noqa: F401
from keel._after_import import import_after
from keel._attention import choose_blocks, compress, selected_attention, sparse_attention, window_attention
from keel._guards import Event, GuardError, Guards

__all__ = [
    "Event",
    "GuardError",
    "Guards",
    "choose_blocks",
    "compress",
    "nn",
    "selected_attention",
    "sparse_attention",
    "window_attention",
]

import_after("transformers", "keel.huggingface")
