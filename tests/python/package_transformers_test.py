"""Models with NSA or windows in transformers, and the guards in its Trainer."""

# mypy: disable-error-code=import-not-found

import math
import unittest
from typing import Any

import keel
import torch
import transformers
from exchange import PROSE, ROOT, Exchange
from families_test import FAMILIES

NSA = "model.nsa.span=8 model.nsa.stride=4 model.nsa.block=8 model.nsa.selected=4 model.window=12"
TEXT = "--device cpu --set data.path=prose.txt --set train.warmup_steps=1"
IDS = torch.tensor(list(PROSE[500:700].encode())).view(2, 100)


def sets(settings: str) -> str:
    return " ".join(f"--set {setting}" for setting in settings.split())


class Trained(Exchange):
    def trained(self, settings: str, steps: int = 2) -> Any:
        """Of the folder `run`, exported to `out`."""
        (self.folder / "prose.txt").write_text(PROSE)
        self.keel(
            f"train {TEXT} --out run --overwrite {sets(settings)} --set train.steps={steps}",
            ROOT / "configs/lm-tiny.yaml",
        )
        self.assertIn("KeelForCausalLM", self.keel("export run --out out --overwrite").stdout)
        return self.loaded("out")


class Cpu(Trained):
    def test_an_nsa_model_generates_the_same_text(self) -> None:
        model = self.trained(f"model.attention=nsa {NSA}", steps=60)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / "out")
        self.assert_same_logits(self.logits("run", IDS), model, IDS)
        prompts = ["the Lic", "of any Derivative Works that You distribute"]
        texts = [self.assert_same_greedy_text("run", model, tokenizer, prompt, 40) for prompt in prompts]

        tokenizer.pad_token_id = 0
        padded = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        batch = model.generate(**padded, max_new_tokens=40, output_logits=True, return_dict_in_generate=True)
        self.assertEqual(tokenizer.decode(batch.sequences, skip_special_tokens=True), texts)
        short = batch.sequences[:1, -40 - len(prompts[0]) : -1]
        torch.testing.assert_close(
            torch.stack(batch.logits, 1)[:1], self.logits("run", short.clone())[:, -40:], rtol=0, atol=1e-4
        )
        beams = [model.generate(IDS[:, :30], max_new_tokens=10, num_beams=3, use_cache=on) for on in (True, False)]
        self.assertTrue(beams[0].equal(beams[1]))
        model.save_pretrained(self.folder / "saved")
        self.assertTrue(self.loaded("saved")(IDS).logits.equal(model(IDS).logits))

    def test_every_kind_of_block_gives_the_same_logits(self) -> None:
        for settings in (
            "model.attention=window model.window=12",
            f"model.attention=nsa {NSA} model.nsa.choice=keys",
            "model.attention=full model.window=12 model.window_layers=[1] model.family=gpt2 model.kv_heads=1",
            f"model.attention=nsa {NSA} model.family=qwen2 model.nsa.compression=mlp model.nsa.gate=softmax "
            "model.value_size=24 model.rope_scaling.type=yarn model.rope_scaling.factor=4 "
            "model.rope_scaling.original_length=32",
            f"model.attention=nsa {NSA} model.family=gemma3 model.tie_embeddings=true model.window_layers=[0] "
            "model.window_rope_base=50 model.attention_scale=0.7 model.nsa.force=uniform",
        ):
            with self.subTest(settings):
                model = self.trained(f"{settings} train.lr=0.03")
                self.assert_same_logits(self.logits("run", IDS), model, IDS)

    def test_a_default_conversion_generates_the_same_text(self) -> None:
        dense = self.save(**FAMILIES["qwen3"])
        self.keel("import model --out whole --attention nsa")
        self.assert_same_logits(self.logits("whole", self.ids), dense, self.ids)
        self.keel(f"import model --out run --attention nsa {sets('model.nsa.block=16 model.nsa.selected=4')}")
        self.keel("export run --out out")
        found, model = self.logits("run", self.ids), self.loaded("out")
        self.assertGreater((found - self.logits("whole", self.ids)).abs().max(), 0.01)
        self.assert_same_logits(found, model, self.ids)
        self.assert_same_greedy_text("run", model, self.tokenizer, PROSE[200:300], 30)

    def test_adapters_are_merged(self) -> None:
        self.save(**FAMILIES["qwen3"])
        self.keel(f"import model --out base --attention nsa {sets(NSA)}")
        self.keel(f"train base/config.yaml {TEXT} --out run {sets('lora.rank=2 train.steps=3 train.lr=0.03')}")
        self.keel("export run --out out")
        self.assert_same_logits(self.logits("run", self.ids), self.loaded("out"), self.ids)
        self.assertIn("leave out --adapter", self.keel("export run --out adapter --adapter", code=2).stderr)

    def test_the_guards_watch_a_trainer(self) -> None:
        model = self.trained(f"model.attention=nsa {NSA}")
        rows = [{"input_ids": row.clone(), "labels": row.clone()} for row in IDS.view(8, 25)]
        rows[5]["input_ids"][3] = rows[5]["labels"][3] = 999
        arguments = transformers.TrainingArguments(
            self.folder / "trainer",
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            gradient_checkpointing=True,
            num_train_epochs=1,
            lr_scheduler_type="constant",
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.add_callback(callback := keel.huggingface.GuardsCallback(trainer, token_bounds="skip"))  # type: ignore[attr-defined]
        trainer.train()
        self.assertEqual(
            [event.message[:17] for event in callback.guards.events], ["embedding: id 999", "labels: id 999 is"]
        )
        self.assertEqual({int(state["step"]) for state in trainer.optimizer.state.values()}, {3})

        model.decoder.blocks[0].feed_forward.up.weight.register_hook(lambda gradient: gradient * math.nan)
        with self.assertRaisesRegex(keel.GuardError, "the gradient of decoder.blocks.0.feed_forward.up.weight is NaN"):
            trainer.train()


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class Gpu(Trained):
    def test_the_kernels_give_the_logits_of_the_reference_with_and_without_a_cache(self) -> None:
        model = self.trained("model.attention=nsa model.head_size=32 model.nsa.selected=3 model.window=40", steps=20)
        ids = torch.tensor([list(PROSE[500:1000].encode())])
        with torch.no_grad():
            expected = model(ids).logits
            model, ids, cache = model.cuda(), ids.cuda(), transformers.DynamicCache()
            with torch.autocast("cuda", torch.bfloat16):
                pieces = [model(piece, cache=cache).logits for piece in ids.split([300, 1, 1, 198], 1)]
                for found in (model(ids).logits, torch.cat(pieces, 1)):
                    self.assertLess((found.cpu() - expected).norm().item(), 1e-2 * expected.norm().item())
