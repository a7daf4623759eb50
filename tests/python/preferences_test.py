"""DPO against TRL's DPOTrainer."""

# mypy: disable-error-code=import-not-found

import json
import shutil
import sys
from typing import Any

import datasets
import peft
import safetensors.torch
import torch
import transformers
import trl
from exchange import PROSE, Exchange, trained_tokenizer
from families_test import FAMILIES

datasets.disable_progress_bars()
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content + eos_token }}{% endfor %}{{ 'a:' if add_generation_prompt }}"
)
PAIRS = [
    ("What is the capital of France?", "Paris.", "The capital of France is Lyon."),
    ("Say hello", "Hello there, friend!", "Hello"),
    ("2 + 2?", "4", "5"),
]


class AgainstTrl(Exchange):
    def compare(self, model: Any, tokenizer: Any, pairs: list[tuple[str, str, str]], settings: str) -> None:
        """At the third step, where the adapters have moved. With a beta1 of 0, Adam's moment is the gradient."""
        rows = [{"prompt": prompt, "chosen": chosen, "rejected": rejected} for prompt, chosen, rejected in pairs]
        (self.folder / "pairs.json").write_text(json.dumps(rows))
        (self.folder / "held_out.json").write_text(json.dumps(rows[:1]))
        settings += " lora.rank=4 data.validation_path=held_out.json train.steps=3 train.batch_size=1 dpo.beta=0.2"
        settings += " train.beta1=0 train.clip=0 train.keep_checkpoints=9 guards.divergence=off"
        self.keel("tune base pairs.json --out run --device cpu", *(f"--set={word}" for word in settings.split()))
        line = [json.loads(line) for line in (self.folder / "run/metrics.jsonl").read_text().splitlines()][-2]
        self.assertEqual((line["step"], line["pairs"]), (3, len(pairs)))
        self.keel("export run --checkpoint 2 --adapter --out adapter")
        moments = safetensors.torch.load_file(self.folder / "run/checkpoints/step-3/training.safetensors")

        # As text, so that an answer ends with its end token, as in keel, and not with the line end after that.
        for row in rows:
            question = [{"role": "user", "content": row["prompt"]}]
            row["prompt"] = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
        tokenizer.pad_token = tokenizer.eos_token
        trainer = trl.DPOTrainer(
            model,
            args=trl.DPOConfig(self.folder / "trl", beta=0.2, use_cpu=True, bf16=False, activation_checkpointing=False),
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=tokenizer,
            peft_config=peft.LoraConfig.from_pretrained(self.folder / "adapter"),
        )
        peft.set_peft_model_state_dict(trainer.model, peft.load_peft_weights(str(self.folder / "adapter")))
        loss = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
        loss.backward()
        self.assertGreater(abs(loss.item() - 0.693), 0.01)
        self.assertAlmostEqual(line["loss"], loss.item(), delta=1e-4)

        # keel stacks a block's maps in the order that transformers has them in.
        worst = 0.0
        for ours, theirs in (("lora_a", "lora_A"), ("lora_b", "lora_B")):
            expected = [p.grad.flatten() for name, p in trainer.model.named_parameters() if theirs in name]
            found = [
                moments[f"adamw.first_moment.decoder.blocks.{block}.{name}.{ours}"].flatten()
                for block in range(model.config.num_hidden_layers)
                for name in ("attention.qkv", "attention.out", "feed_forward.up", "feed_forward.down")
            ]
            worst = max(worst, ((torch.cat(found) - torch.cat(expected)).norm() / torch.cat(expected).norm()).item())
        print(f"loss off by {abs(line['loss'] - loss.item()):.1e}, gradients by {worst:.1e};", end=" ", file=sys.stderr)
        self.assertLess(worst, 1e-4)

    def test_models_with_windows_and_with_learned_positions(self) -> None:
        pairs = [(PROSE[400:430], "; the Work", "; the License, and the Work"), ("?", "1", "2")]
        for name in ("gemma3", "gpt2"):
            with self.subTest(name):
                tokenizer = trained_tokenizer()
                tokenizer.chat_template = TEMPLATE
                model = self.save(tokenizer, **FAMILIES[name])
                self.keel("import model --out base")
                self.compare(model, tokenizer, pairs, "data.sequence_length=128 train.lr=1e-3")
            for made in ("base", "run", "adapter"):
                shutil.rmtree(self.folder / made, ignore_errors=True)

    def test_smollm2(self) -> None:
        source = self.published("SmolLM2-135M-Instruct")
        self.keel("import --out base", source)
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
        self.compare(self.loaded(source), tokenizer, PAIRS, "data.sequence_length=160 train.lr=2e-4")
