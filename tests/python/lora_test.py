"""LoRA against PEFT."""

# mypy: disable-error-code=import-not-found

import json
import shutil
from pathlib import Path

import peft
import safetensors.torch
import torch
import transformers
from bitsandbytes import functional
from exchange import trained_tokenizer
from families_test import FAMILIES, EachFamily

TUNE = (
    "train base/config.yaml --device cpu --set data.path=prose.txt --set train.steps=10 --set train.warmup_steps=1 "
    "--set train.lr=1e-2 --set lora.rank=4"
)
TURNS = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


class Cpu(EachFamily):
    def start(self) -> None:
        self.save()
        self.keel("import model --out base")

    def weights(self, run: str, step: int = 10) -> Path:
        return self.folder / run / f"checkpoints/step-{step}/model.safetensors"

    def test_the_adapter_in_peft_and_the_merged_model_give_keels_logits(self) -> None:
        for name, settings in self.families():
            with self.subTest(name):
                model = self.save(**settings)
                self.keel("import model --out base")
                self.keel(f"{TUNE} --out tuned --set lora.alpha=6")
                found = self.logits("tuned", self.ids)
                self.assertGreater((found - model(self.ids).logits).abs().max(), 0.5)
                self.keel("export tuned --out merged")
                self.assert_same_logits(found, self.loaded("merged"), self.ids)
                self.keel("export tuned --out adapter --adapter")
                self.assert_same_logits(found, peft.PeftModel.from_pretrained(model, self.folder / "adapter"), self.ids)

                # It has the tensors that PEFT gives all linear maps.
                theirs = peft.get_peft_model(self.loaded("model"), peft.LoraConfig(r=4, target_modules="all-linear"))
                ours = safetensors.torch.load_file(self.folder / "adapter/adapter_model.safetensors")
                self.assertEqual(ours.keys(), peft.get_peft_model_state_dict(theirs).keys())

    def test_a_base_in_four_bits_has_the_values_of_bitsandbytes_and_exports_the_original(self) -> None:
        model = self.save(**FAMILIES["llama 3"])
        self.keel("import model --out base")
        rounded = self.loaded("model")
        for name, matrix in rounded.named_parameters():
            if "_proj" in name:
                matrix.data = functional.dequantize_nf4(*functional.quantize_nf4(matrix.data, blocksize=64))
        rounded.save_pretrained(self.folder / "rounded")
        self.keel("import rounded --tokenizer model/tokenizer.json --out other")
        self.keel(f"{TUNE.replace('base/', 'other/')} --out wide")
        self.keel(f"{TUNE} --set lora.base=nf4 --out tuned --stop-after 4")
        self.keel(f"{TUNE} --set lora.base=nf4 --out tuned --resume")
        found = self.logits("tuned", self.ids)
        torch.testing.assert_close(found, self.logits("wide", self.ids), rtol=1e-3, atol=1e-3)

        self.keel("export tuned --out adapter --adapter")
        self.assert_same_logits(found, peft.PeftModel.from_pretrained(rounded, self.folder / "adapter"), self.ids)
        self.keel("export tuned --out merged")
        merged = self.loaded("merged")(self.ids).logits
        self.assert_same_logits(merged, peft.PeftModel.from_pretrained(model, self.folder / "adapter"), self.ids)
        self.assertGreater((merged - found[..., : merged.shape[2]]).abs().max(), 0.01)

    def test_tune_takes_4_bits_only_if_the_base_would_not_fit(self) -> None:
        self.save(hidden_size=256, intermediate_size=1024, num_hidden_layers=8)  # 31 MiB.
        tune = "tune model prose.txt --device cpu --overwrite --out run --set lora.rank=1 --set train.steps=1"
        for limit, base in (("200MiB", "full"), ("28MiB", "nf4")):
            plan = self.keel(f"{tune} --set data.sequence_length=32 --memory-limit {limit}").stdout
            self.assertEqual("on a base in 4 bits" in plan, base == "nf4")
            self.assertIn(f"base: {base}", (self.folder / "run/config.yaml").read_text())

    def test_targets_and_dropout(self) -> None:
        for name, targets in (("llama 3", ["v_proj", "q_proj", "up_proj"]), ("gpt2", ["c_proj"])):
            with self.subTest(name):
                model = self.save(**FAMILIES[name])
                self.keel("import model --out base --overwrite")
                tune = f"{TUNE} --overwrite --set lora.targets=[{','.join(targets)}] --set lora.dropout=0.3"
                self.keel(f"{tune} --out tuned")
                found = self.logits("tuned", self.ids)
                self.keel("export tuned --out merged --overwrite")
                self.assert_same_logits(found, self.loaded("merged"), self.ids)
                self.keel("export tuned --out adapter --adapter --overwrite")
                self.assert_same_logits(found, peft.PeftModel.from_pretrained(model, self.folder / "adapter"), self.ids)
                config = peft.LoraConfig.from_pretrained(self.folder / "adapter")
                self.assertEqual((config.target_modules, config.lora_dropout), (set(targets), 0.3))

                self.keel(f"{tune} --out recomputed --set train.activation_checkpointing=true")
                torch.testing.assert_close(self.logits("recomputed", self.ids), found, rtol=1e-4, atol=1e-4)
                self.keel(f"{tune} --out undropped --set lora.dropout=0")
                self.assertGreater((self.logits("undropped", self.ids) - found).abs().max(), 0.01)
        self.keel(f"{TUNE} --out later --set train.init_from=tuned")
        other = self.keel(f"{TUNE} --out x --set train.init_from=tuned --set lora.targets=c_fc", code=2).stderr
        self.assertIn("the adapters of train.init_from have", other)
        self.assertIn("some of c_attn, c_fc, c_proj,", self.keel(f"{TUNE} --set lora.targets=q_proj", code=2).stderr)

    def test_an_end_token_that_the_import_added_is_learned_and_exported(self) -> None:
        chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "the Work"}]
        for name in ("llama 2", "qwen3", "gemma3", "gpt2"):
            with self.subTest(name):
                tokenizer = trained_tokenizer()
                tokenizer.chat_template = TURNS
                self.save(tokenizer, **FAMILIES[name])
                tokenizer.add_tokens(["<turn>", "<end>", "<unused>"], special_tokens=True)
                tokenizer.save_pretrained(self.folder / "model")
                (self.folder / "chats.jsonl").write_text((json.dumps({"messages": chat}) + "\n") * 40)
                self.keel("import model --out base --overwrite")
                log = self.keel(f"{TUNE} --out tuned --overwrite --set data.path=chats.jsonl --set train.steps=60")
                self.assertIn("training the rows of '<turn>', '<end>' too", log.stderr)
                answer = self.keel("generate tuned --device cpu --temperature 0 --chat --prompt Hello")
                self.assertEqual(answer.stdout, "the Work\n")

                ids = self.ids.index_fill(1, torch.arange(0, 100, 7), 320).index_fill(1, torch.arange(3, 100, 9), 321)
                found = self.logits("tuned", ids)
                self.keel("export tuned --out merged --overwrite")
                self.assert_same_logits(found, self.loaded("merged"), ids)
                self.keel("export tuned --out adapter --adapter --overwrite")
                adapted = peft.AutoPeftModelForCausalLM.from_pretrained(self.folder / "adapter")
                self.assert_same_logits(found, adapted, ids)

        # On plain text, which has neither token, they stay as they were learned.
        self.keel(f"{TUNE} --out later --set train.init_from=tuned --set train.lr=1e-12")
        torch.testing.assert_close(self.logits("later", ids), found)

    def test_the_auto_loaders_find_the_base_of_an_adapter(self) -> None:
        self.start()
        self.keel(f"{TUNE} --out whole --set lora.rank=0")
        for origin, base in (("base", "model"), ("whole", "adapter/base")):
            self.keel(f"{TUNE} --out tuned --overwrite --set train.init_from={origin}")
            self.keel("export tuned --out adapter --adapter --overwrite")
            config = json.loads((self.folder / "adapter/adapter_config.json").read_text())
            self.assertTrue((self.folder / base).samefile(config["base_model_name_or_path"]))
            for loader in (peft.AutoPeftModelForCausalLM, transformers.AutoModelForCausalLM):
                loaded = loader.from_pretrained(self.folder / "adapter")
                self.assert_same_logits(self.logits("tuned", self.ids), loaded, self.ids)
        self.keel("export whole --out adapter --overwrite")

    def test_a_run_holds_only_adapters_and_outlives_its_base(self) -> None:
        self.start()
        self.keel(f"{TUNE} --out whole --set train.precision=bf16")
        self.keel(f"{TUNE} --out cut --set train.precision=bf16 --stop-after 4")
        names = safetensors.torch.load_file(self.weights("whole"))
        self.assertEqual({name.rsplit(".", 1)[1] for name in names}, {"lora_a", "lora_b"})
        shutil.rmtree(self.folder / "base")
        self.keel("train cut/config.yaml --device cpu --out cut --resume")
        self.assertEqual(self.weights("cut").read_bytes(), self.weights("whole").read_bytes())
        self.keel("generate cut --device cpu --max-tokens 2 --prompt The")
        shutil.rmtree(self.folder / "cut/base")
        self.assertIn("has no folder 'base'", self.keel("generate cut --prompt The", code=2).stderr)

    def test_it_starts_as_its_base_and_can_go_on_from_adapters(self) -> None:
        self.start()
        self.keel(f"{TUNE} --out first")
        for origin in ("base", "first"):
            self.keel(f"{TUNE} --out idle --overwrite --set train.init_from={origin} --set train.lr=1e-12")
            self.assertAlmostEqual(self.loss("idle", "prose.txt"), self.loss(origin, "prose.txt"), delta=1e-5)

    def test_fp8_trains_adapters_on_a_base_that_keeps_its_type(self) -> None:
        self.save(dtype=torch.bfloat16, head_dim=16)
        self.keel("import model --out base")
        stored = safetensors.torch.load_file(self.weights("base", 0))
        self.assertEqual({tensor.dtype for tensor in stored.values()}, {torch.bfloat16})
        self.keel(f"{TUNE} --out wide --set train.precision=bf16")
        self.keel(f"{TUNE} --out narrow --set train.precision=fp8")
        self.assertTrue((self.folder / "narrow/base/model.safetensors").samefile(self.weights("base", 0)))
        base, wide, narrow = (self.loss(run, "prose.txt") for run in ("base", "wide", "narrow"))
        self.assertNotEqual(narrow, wide)
        self.assertAlmostEqual(narrow, wide, delta=(base - wide) / 5)

    def test_a_crash_replays_from_its_bundle_alone(self) -> None:
        self.start()
        self.keel(f"{TUNE} --out run --inject bad-token@3", code=3)
        shutil.move(self.folder / "run/crashes/step-3", self.folder / "bundle")
        for folder in ("base", "run"):
            shutil.rmtree(self.folder / folder)
        self.assertIn("Reproduced: token_bounds at step 3", self.keel("replay bundle --device cpu").stdout)

    def test_misuse_is_explained(self) -> None:
        self.start()
        self.keel(f"{TUNE} --out tuned")
        self.keel("export tuned --out adapter --adapter")
        for command, message in (
            (f"{TUNE} --set train.init_from=''", "name one with train.init_from"),
            (f"{TUNE} --set train.init_from=tuned --set lora.rank=0", "merge them with keel export"),
            (f"{TUNE} --out tuned --resume --set lora.alpha=1", "lora.alpha"),
            ("import model --set lora.rank=4", "give this key to keel train"),
            ("import adapter", "holds an adapter"),
            ("export base --adapter", "has no adapters"),
        ):
            self.assertIn(message, self.keel(command, code=2).stderr)
