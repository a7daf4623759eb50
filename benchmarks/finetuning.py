"""A fine-tuning step at the shape of Qwen3-0.6B with transformers and PEFT, as `keel bench finetune` takes it."""
# mypy: disable-error-code="import-not-found"

import torch
from harness import Bench, TrainingStep
from torch import nn


def random_model(bench: Bench, dtype: torch.dtype) -> nn.Module:
    from transformers import AutoModelForCausalLM, Qwen3Config

    layers, width, vocabulary = (28, 1024, 151_936) if bench.on_gpu else (2, 64, 1024)
    config = Qwen3Config(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=3 * width,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=width // 8,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
        use_cache=False,
    )
    with torch.device(bench.device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).train()


def time_step(bench: Bench, name: str, *, lora: bool, compiled: bool) -> None:
    with bench.case(name):
        model = random_model(bench, bench.dtype if lora else torch.float32)
        if compiled:
            bench.compile_each(model.model.layers)
            model.loss_function = torch.compile(model.loss_function, backend=bench.backend)
        if lora:
            from peft import LoraConfig, get_peft_model

            model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
        text = torch.randint(model.config.vocab_size, (8, 2048 if bench.on_gpu else 64), device=bench.device)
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
    time_step(bench, "finetune/full-compiled", lora=False, compiled=True)
    time_step(bench, "finetune/lora-compiled", lora=True, compiled=True)


def liger_suite(bench: Bench) -> None:
    """Liger replaces parts of transformers for the whole process, and runs only on a GPU."""
    from liger_kernel.transformers import apply_liger_kernel_to_qwen3

    apply_liger_kernel_to_qwen3()
    time_step(bench, "finetune/lora-liger", lora=True, compiled=False)
