"""The model that `keel export` writes when transformers has no counterpart of it. Its weights have keel's names."""

# mypy: disable-error-code=import-not-found, allow-subclassing-any

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, silu
from transformers import DynamicCache, GenerationMixin, GradientCheckpointingLayer, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from keel.nn import NativeSparseAttention, SelectedAttention, SelfAttention

_gelu_tanh = partial(gelu, approximate="tanh")
_ACTIVATIONS = {"gelu": gelu, "gelu_tanh": _gelu_tanh, "swiglu": silu, "geglu": _gelu_tanh}


class KeelConfig(PreTrainedConfig):
    """Holds the keys that src/models/transformer/hf_keel_export.cpp writes."""

    model_type = "keel"
    has_no_defaults_at_init = True


class _LayerCache:
    """One layer of transformers' cache, which has the heads before the tokens."""

    def __init__(self, cache: DynamicCache, index: int) -> None:
        self._cache, self._index = cache, index

    @property
    def length(self) -> int:
        return int(self._cache.get_seq_length(self._index))

    def update(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self._cache.update(keys.transpose(1, 2), values.transpose(1, 2), self._index)
        return keys.transpose(1, 2), values.transpose(1, 2)


def _norm(config: KeelConfig, is_present: bool = True) -> nn.Module:
    kind = nn.LayerNorm if config.norm == "layer" else nn.RMSNorm
    return kind(config.hidden_size, config.norm_epsilon) if is_present else nn.Identity()


def _attention(config: KeelConfig, index: int) -> SelfAttention:
    spec = config.block_specs[config.spec_by_layer[index]]
    sizes: Any = config.hidden_size, config.num_attention_heads, config.num_key_value_heads, config.head_dim
    options: dict[str, Any] = {
        "value_size": config.value_dim,
        "window": None if spec["attention"] == "full" else config.window,
        "rope": spec["rope_frequencies"] or None,
        "rope_factor": spec["rope_factor"],
        "qk_norm": config.qk_norm,
        "norm_epsilon": config.norm_epsilon,
        "qkv_bias": config.qkv_bias,
        "out_bias": config.other_biases,
        "scale": config.attention_scale,
    }
    if spec["attention"] == "nsa" and config.nsa["choice"] == "heads":
        return SelectedAttention(*sizes, block=config.nsa["block"], selected=config.nsa["selected"], **options)
    if spec["attention"] == "nsa":
        return NativeSparseAttention(*sizes, **(options | config.nsa))
    return SelfAttention(*sizes, **options)


class _FeedForward(nn.Module):
    def __init__(self, config: KeelConfig) -> None:
        super().__init__()
        self.activation = _ACTIVATIONS[config.activation]
        self.is_gated = config.activation.endswith("glu")
        width, hidden = config.hidden_size, config.intermediate_size
        self.up = nn.Linear(width, 2 * hidden if self.is_gated else hidden, config.other_biases)
        self.down = nn.Linear(hidden, width, config.other_biases)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_gated:
            return self.down(self.activation(self.up(x)))
        gate, up = self.up(x).chunk(2, 2)
        return self.down(self.activation(gate) * up)


class KeelBlock(GradientCheckpointingLayer):
    def __init__(self, config: KeelConfig, index: int) -> None:
        super().__init__()
        self.index = index
        self.attention_norm = _norm(config)
        self.attention = _attention(config, index)
        self.attention_post_norm = _norm(config, config.post_norms)
        self.feed_forward_norm = _norm(config)
        self.feed_forward = _FeedForward(config)
        self.feed_forward_post_norm = _norm(config, config.post_norms)

    def forward(self, x: Tensor, mask: Tensor | None, cache: DynamicCache | None = None) -> Tensor:
        own = None if cache is None else _LayerCache(cache, self.index)
        x = x + self.attention_post_norm(self.attention(self.attention_norm(x), cache=own, mask=mask).to(x.dtype))
        return x + self.feed_forward_post_norm(self.feed_forward(self.feed_forward_norm(x)).to(x.dtype))


class KeelForCausalLM(PreTrainedModel, GenerationMixin):
    config_class = KeelConfig
    supports_gradient_checkpointing = True
    _input_embed_layer = "embedding"
    _no_split_modules: ClassVar[list[str]] = ["KeelBlock"]
    _tied_weights_keys: ClassVar[dict[str, str]] = {"head.weight": "embedding.weight"}

    def __init__(self, config: KeelConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.embedding = nn.Embedding(config.vocab_size, width)
        self.position_embedding = nn.Embedding(config.learned_positions, width) if config.learned_positions else None
        blocks = nn.ModuleList(KeelBlock(config, index) for index in range(config.num_hidden_layers))
        self.decoder = nn.ModuleDict({"blocks": blocks, "norm": _norm(config)})
        self.head = nn.Linear(width, config.vocab_size, bias=False)
        self.post_init()

    def get_output_embeddings(self) -> nn.Module:
        return self.head

    def set_output_embeddings(self, head: nn.Module) -> None:
        self.head = head

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: DynamicCache | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        output_hidden_states: bool | None = None,
        **loss_options: Any,
    ) -> CausalLMOutputWithPast:
        """Positions count the tokens that `attention_mask` keeps; `position_ids` may only say the same."""
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("expected either input_ids or inputs_embeds")
        if loss_options.get("past_key_values") is not None or not isinstance(cache, DynamicCache | None):
            raise ValueError("cache: expected a DynamicCache under that name")
        x = self.embedding(input_ids) if inputs_embeds is None else inputs_embeds
        if cache is None and use_cache:
            cache = DynamicCache(config=self.config)
        mask, positions = self._layout(x, attention_mask, position_ids, 0 if cache is None else cache.get_seq_length())
        if self.config.scales_embedding:
            x = x * x.shape[2] ** 0.5
        if self.position_embedding is not None:
            x = x + self.position_embedding(positions)

        states = []
        for block in self.decoder["blocks"]:
            states += [x] if output_hidden_states else []
            x = block(x, mask, cache=cache)
        x = self.decoder["norm"](x)
        logits = self.head(x[:, -logits_to_keep:])
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size, **loss_options)
        return CausalLMOutputWithPast(loss, logits, cache, (*states, x) if output_hidden_states else None)

    def _layout(
        self, x: Tensor, attention_mask: Tensor | None, position_ids: Tensor | None, past: int
    ) -> tuple[Tensor | None, Tensor]:
        """The mask, if any padding comes before a token; and the positions of the new tokens."""
        shape = (x.shape[0], past + x.shape[1])
        mask = x.new_ones(shape, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        if mask.shape != shape:
            raise ValueError(f"attention_mask: expected {list(shape)}, found {list(mask.shape)}")
        if 0 < self.config.learned_positions < shape[1]:
            raise ValueError(f"this model has learned {self.config.learned_positions} positions, not {shape[1]}")
        positions = (mask.cumsum(1) - 1).clamp_min(0)[:, past:]
        if position_ids is not None and ((position_ids != positions) & mask[:, past:]).any():
            raise ValueError("position_ids: expected the tokens of each row to be counted from 0, as one document")
        return mask if attention_mask is not None and (mask[:, 1:] > mask[:, :-1]).any() else None, positions
