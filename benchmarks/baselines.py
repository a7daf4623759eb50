#!/usr/bin/env python3
"""Times what a PyTorch user would run instead of keel, and prints one JSON object per case.

On a GPU the cases have the sizes of `keel bench`, in bf16. With --device cpu they are tiny and in fp32, to try the
program out. benchmarks/README.md describes the cases. The exit code is 1 if a case failed.
"""
# mypy: disable-error-code="import-not-found"

import sys

import attention
import finetuning
import forecasting
import formula_decoder
import language_model
import torch
from harness import Bench, run_suite


def ceilings(bench: Bench) -> None:
    """The rate of a large matrix product, from which scripts/compare-speed computes each case's floor."""
    size = 8192 if bench.on_gpu else 128
    with bench.case("ceilings"):
        left, right = bench.randn(size, size), bench.randn(size, size)
        seconds = bench.kernel_ms(lambda: left @ right) / 1e3
        card = torch.cuda.get_device_name() if bench.on_gpu else "CPU"
        bench.report(card=card, torch=torch.__version__, matmul_tflops=2 * size**3 / seconds / 1e12)


SUITES = {
    "ceilings": ceilings,
    "attention": attention.pytorch_suite,
    "flash2": attention.flash2_suite,
    "window-cudnn": attention.jax_suite,
    "lm": language_model.suite,
    "finetune": finetuning.suite,
    "finetune-large": finetuning.large_suite,
    "finetune-families": finetuning.families_suite,
    "torchao": finetuning.torchao_suite,
    "generate": finetuning.generation_suite,
    "liger": finetuning.liger_suite,
    "vae": formula_decoder.suite,
    "forecast": forecasting.suite,
    "toto-ts": forecasting.package_suite,
}


if __name__ == "__main__":
    sys.exit(run_suite(SUITES, __doc__))
