"""The jobs of `keel bench finetune` and `generate` at the shapes of published models, with transformers and PEFT."""
# mypy: disable-error-code="import-not-found"

import torch
from harness import Bench, TrainingStep
from torch import nn

SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
# The family, the SIZES, the head size, the vocabulary, and the rows of a batch.
SHAPES = {
    "0.6b": ("qwen3", (28, 1024, 3072, 16, 8), 128, 151_936, 8),
    "1.7b": ("qwen3", (28, 2048, 6144, 16, 8), 128, 151_936, 4),
    "8b": ("qwen3", (36, 4096, 12288, 32, 8), 128, 151_936, 2),
    "qwen2.5-0.5b": ("qwen2", (24, 896, 4864, 14, 2), 64, 151_936, 8),
    "gemma3-1b": ("gemma3_text", (26, 1152, 6912, 4, 1), 256, 262_144, 4),
}


def random_model(bench: Bench, dtype: torch.dtype, shape: str = "0.6b") -> nn.Module:
    from transformers import AutoConfig, AutoModelForCausalLM

    family, sizes, head_size, vocabulary, _ = SHAPES[shape]
    config = AutoConfig.for_model(
        family,
        **dict(zip(SIZES, sizes if bench.on_gpu else (2, 64, 192, *sizes[3:]), strict=True)),
        **({"sliding_window": 512} if family == "gemma3_text" else {}),
        head_dim=head_size if bench.on_gpu else 8,
        vocab_size=vocabulary if bench.on_gpu else 1024,
        tie_word_embeddings=shape != "8b",
        use_cache=False,
    )
    with torch.device(bench.device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).train()


def time_step(bench: Bench, name: str, shape: str, *, lora: bool, compiled: bool = True, fp8: bool = False) -> None:
    with bench.case(name):
        model = random_model(bench, bench.dtype if lora else torch.float32, shape)
        if fp8:
            from torchao.float8 import convert_to_float8_training

            convert_to_float8_training(model.model.layers)
        if compiled:
            bench.compile_each(model.model.layers)
            model.loss_function = torch.compile(model.loss_function, backend=bench.backend)
        if lora:
            from peft import LoraConfig, get_peft_model

            model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
        size = (SHAPES[shape][-1], 2048 if bench.on_gpu else 64)
        text = torch.randint(model.config.vocab_size, size, device=bench.device)
        step = TrainingStep(bench, model, lambda: model(input_ids=text, labels=text).loss)
        ms = bench.wall_ms(step, 3, 5)
        bench.report(
            peer=name,
            trained=sum(weight.numel() for weight in step.parameters),
            step_ms=ms,
            tokens_s=1e3 * text.numel() / ms,
            loss=step.last_loss(),
            **bench.memory(),
        )


def suite(bench: Bench) -> None:
    time_step(bench, "finetune/full-compiled", "0.6b", lora=False)
    time_step(bench, "finetune/lora-compiled", "0.6b", lora=True)


def large_suite(bench: Bench) -> None:
    time_step(bench, "finetune/1.7b-compiled", "1.7b", lora=False)
    time_step(bench, "finetune/8b-lora-compiled", "8b", lora=True)


def families_suite(bench: Bench) -> None:
    for shape in ("qwen2.5-0.5b", "gemma3-1b"):
        time_step(bench, f"finetune/{shape}-compiled", shape, lora=False)


def torchao_suite(bench: Bench) -> None:
    for shape in ("0.6b", "1.7b"):
        time_step(bench, f"finetune/{shape}-torchao", shape, lora=False, fp8=True)


def generation_suite(bench: Bench) -> None:
    """Batches hold prompts of about the same length, padded on the left."""
    shrink = 1 if bench.on_gpu else 16
    count, rows, new_tokens = 256 // shrink, 64 // shrink, 128 // shrink
    lengths = (8 + 200 * (0.7 * torch.special.ndtri(torch.arange(0.5, count) / count)).exp()).round().long() // shrink
    with bench.case("generate/transformers"):
        model = random_model(bench, bench.dtype).eval()
        torch.backends.cuda.enable_cudnn_sdp(False)  # It would build a plan for every length.

        def complete(lengths: torch.Tensor, tokens: int) -> None:
            for some in lengths.to(bench.device).split(rows):
                mask = torch.arange(int(some.max()), 0, -1, device=bench.device) <= some[:, None]
                prompts = torch.randint_like(mask, model.config.vocab_size, dtype=torch.long)
                options = {"do_sample": True, "top_k": 0, "use_cache": True, "pad_token_id": 0}
                model.generate(prompts, attention_mask=mask.long(), max_new_tokens=tokens, **options)

        complete(lengths[:2], 2)
        ms = bench.wall_ms(lambda: complete(lengths, new_tokens), 0, 1)
        bench.report(peer="generate/transformers", tokens_s=1e3 * count * new_tokens / ms)


def liger_suite(bench: Bench) -> None:
    """Liger replaces parts of transformers for the whole process, and runs only on a GPU."""
    from liger_kernel.transformers import apply_liger_kernel_to_qwen3

    apply_liger_kernel_to_qwen3()
    time_step(bench, "finetune/lora-liger", "0.6b", lora=True, compiled=False)
