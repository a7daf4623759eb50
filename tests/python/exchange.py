"""What the comparisons with transformers share."""

# mypy: disable-error-code=import-not-found

import json
import os
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from support import BUILD, InFolder

ROOT = Path(__file__).resolve().parents[2]
PROSE = (ROOT / "LICENSE").read_text()
SMALL_LLAMA = {
    "model_type": "llama",
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 320,
    "max_position_embeddings": 128,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def trained_tokenizer() -> Any:
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        [PROSE], vocab_size=320, special_tokens=["<|endoftext|>", "<s>", "</s>"], show_progress=False
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="</s>")


class Exchange(InFolder):
    def logits(self, run: str, ids: Any, device: str = "cpu", precision: str = "fp32") -> Any:
        safetensors.torch.save_file({"ids": ids}, self.folder / "ids")
        self.run_program(BUILD / "tests/keel_logits", run, "ids", "logits", device, precision)
        return safetensors.torch.load((self.folder / "logits").read_bytes())["logits"]

    def assert_same_logits(self, found: Any, model: Any, ids: Any) -> None:
        """At each position, relative to its largest logit."""
        with torch.no_grad():
            expected = model(ids).logits
        self.assertEqual(found.shape[:2], expected.shape[:2])
        shared = min(found.shape[2], expected.shape[2])
        difference = (found[..., :shared] - expected[..., :shared]).abs().amax(2)
        error = (difference / expected.abs().amax(2)).max().item()
        print(f"error {difference.max():.1e}, relative {error:.1e};", end=" ", file=sys.stderr)
        self.assertLess(error, 1e-4)

    def assert_same_greedy_text(
        self, run: str, model: Any, tokenizer: Any, prompt: str, count: int, flags: str = "--temperature 0"
    ) -> str:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, max_new_tokens=count)[0].tolist()
        stops = model.generation_config.eos_token_id
        expected: str = tokenizer.decode(
            ids[:-1] if ids[-1] in (stops if isinstance(stops, list) else [stops]) else ids
        )
        found = self.keel(f"generate {run} --device cpu {flags} --max-tokens {count} --prompt", prompt)
        self.assertEqual(found.stdout, expected + "\n")
        return expected

    def loaded(self, folder: str | Path) -> Any:
        model, info = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder / folder, dtype=torch.float32, output_loading_info=True
        )
        self.assertFalse(any(info.values()), info)
        return model

    def assert_usable_export(self, folder: str, model: Any, ids: Any) -> None:
        """As users load it. Version 4 of transformers needs the two settings, and version 5 takes them too."""
        config = json.loads((self.folder / folder / "tokenizer_config.json").read_text())
        self.assertEqual(config["model_input_names"], ["input_ids", "attention_mask"])
        self.assertIsInstance(config.get("extra_special_tokens", {}), dict)
        inputs = transformers.AutoTokenizer.from_pretrained(self.folder / folder)("Licensed under", return_tensors="pt")
        self.assertEqual(inputs.keys(), {"input_ids", "attention_mask"})
        self.assertTrue(
            self.loaded(folder).generate(**inputs, max_new_tokens=8).equal(model.generate(ids, max_new_tokens=8))
        )

    def loss(self, run: str, data: str | Path) -> float:
        return float(json.loads(self.keel(f"eval {run} --device cpu --json --data", data).stdout)["loss"])

    def save(self, tokenizer: Any = None, shard: str = "1GB", dtype: Any = torch.float32, **settings: Any) -> Any:
        """A model with large random weights, so that every part of it matters to the logits. By default a Llama."""
        torch.manual_seed(1)
        config = transformers.AutoConfig.for_model(**SMALL_LLAMA | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for weight in model.parameters():
            if weight.dim() == 1:
                weight.detach().add_(torch.rand_like(weight) - 0.5)
        model.to(dtype).save_pretrained(self.folder / "model", max_shard_size=shard)
        self.tokenizer = tokenizer or trained_tokenizer()
        self.tokenizer.save_pretrained(self.folder / "model")
        self.ids = torch.randint(min(config.vocab_size, len(self.tokenizer)), (2, 100))
        (self.folder / "prose.txt").write_text(PROSE)
        return self.loaded("model")

    def edit(self, name: str, **changes: Any) -> None:
        file = self.folder / "model" / name
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    def published(self, name: str) -> Path:
        source = Path(os.environ["KEEL_MODELS"]) / name
        if not (source / "model.safetensors").exists():
            self.skipTest(f"needs {source}, which scripts/test downloads")
        return source
