"""keel import and keel export against transformers."""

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
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def trained_tokenizer() -> Any:
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        [PROSE], vocab_size=320, special_tokens=["<|endoftext|>", "<s>", "</s>"], show_progress=False
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="</s>")


class Exchange(InFolder):
    def logits(self, run: str, ids: Any) -> Any:
        safetensors.torch.save_file({"ids": ids}, self.folder / "ids")
        self.run_program(BUILD / "tests/keel_logits", run, "ids", "logits")
        return safetensors.torch.load((self.folder / "logits").read_bytes())["logits"]

    def assert_same_logits(self, found: Any, model: Any, ids: Any) -> None:
        """At each position, relative to its largest logit."""
        with torch.no_grad():
            expected = model(ids).logits
        self.assertEqual(found.shape[:2], expected.shape[:2])
        shared = min(found.shape[2], expected.shape[2])
        error = ((found[..., :shared] - expected[..., :shared]).abs().amax(2) / expected.abs().amax(2)).max().item()
        print(f"relative error {error:.1e}", end=" ", file=sys.stderr)
        self.assertLess(error, 1e-4)

    def assert_same_greedy_text(self, run: str, model: Any, tokenizer: Any, prompt: str, count: int) -> str:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, max_new_tokens=count)[0].tolist()
        stops = model.generation_config.eos_token_id
        expected: str = tokenizer.decode(
            ids[:-1] if ids[-1] in (stops if isinstance(stops, list) else [stops]) else ids
        )
        found = self.keel(f"generate {run} --device cpu --temperature 0 --max-tokens {count} --prompt", prompt)
        self.assertEqual(found.stdout, expected + "\n")
        return expected

    def loaded(self, folder: str | Path) -> Any:
        model, info = transformers.AutoModelForCausalLM.from_pretrained(
            self.folder / folder, dtype=torch.float32, output_loading_info=True
        )
        self.assertFalse(any(info.values()), info)
        return model

    def loss(self, run: str, data: str | Path) -> float:
        return float(json.loads(self.keel(f"eval {run} --device cpu --json --data", data).stdout)["loss"])


class Small(Exchange):
    def save(self, tokenizer: Any = None, shard: str = "1GB", dtype: Any = torch.float32, **settings: Any) -> Any:
        """A Llama with large random weights, so that every part of it matters to the logits."""
        torch.manual_seed(1)
        sizes = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 4}
        others = {"num_key_value_heads": 2, "vocab_size": 320, "max_position_embeddings": 128, "initializer_range": 0.2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes | others | settings))
        for weight in model.parameters():
            if weight.dim() == 1:
                weight.detach().uniform_(0.5, 1.5)
        model.to(dtype).save_pretrained(self.folder / "model", max_shard_size=shard)
        self.tokenizer = tokenizer or trained_tokenizer()
        self.tokenizer.save_pretrained(self.folder / "model")
        self.ids = torch.randint(min(model.config.vocab_size, len(self.tokenizer)), (2, 100))
        return self.loaded("model")

    def edit(self, name: str, **changes: Any) -> None:
        file = self.folder / "model" / name
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    def test_import_and_export_keep_logits_and_greedy_text(self) -> None:
        model = self.save(shard="40KB", head_dim=16, rms_norm_eps=1e-2, rope_parameters={"rope_theta": 500.0})
        self.assertGreater(len(list(self.folder.glob("model/*.safetensors"))), 2)
        self.keel("import model")
        self.assert_same_logits(self.logits("runs/model", self.ids), model, self.ids)
        self.assert_same_greedy_text("runs/model", model, self.tokenizer, "Licensed under", 40)
        self.keel("export runs/model")
        with torch.no_grad():
            self.assertTrue(self.loaded("runs/model/huggingface")(self.ids).logits.equal(model(self.ids).logits))

    def test_tied_bf16_weights_and_a_config_of_version_4(self) -> None:
        self.save(dtype=torch.bfloat16, tie_word_embeddings=True)
        self.edit("config.json", rope_parameters=None, rope_scaling=None, rope_theta=777, head_dim=None)
        self.keel("import model --out run")
        self.assert_same_logits(self.logits("run", self.ids), self.loaded("model"), self.ids)

    def test_generation_ends_at_the_models_own_stop_tokens(self) -> None:
        model = self.save()
        fifth = model.generate(self.tokenizer("The", return_tensors="pt").input_ids, max_new_tokens=5)[0, -1].item()
        self.edit("generation_config.json", eos_token_id=[2, fifth])
        self.keel("import model --out run")
        self.assertLess(len(self.assert_same_greedy_text("run", self.loaded("model"), self.tokenizer, "The", 99)), 50)

    def test_what_is_not_implemented_is_refused_by_name(self) -> None:
        self.save()
        config = self.folder / "model/config.json"
        original = config.read_text()
        cases: list[tuple[dict[str, Any], str]] = [
            ({"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3"}, "Gemma3ForCausalLM"),
            ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
            ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, 'rope_parameters.rope_type is "yarn"'),
            ({"rope_scaling": {"rope_type": "llama3"}}, 'rope_scaling.rope_type is "llama3"'),
            ({"rope_scaling": {"type": "linear"}}, 'rope_scaling.type is "linear"'),
            ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
            ({"attention_bias": True, "hidden_act": "gelu"}, '"gelu" (keel has "silu"); attention_bias is true'),
            ({"quantization_config": {"quant_method": "awq"}}, '"awq"'),
            ({"hidden_size": "48"}, "hidden_size must be a whole number"),
            ({"num_hidden_layers": 3}, "lacks the tensor 'model.layers.2."),
            ({"num_hidden_layers": 1}, "has the tensor 'model.layers.1."),
            ({"intermediate_size": 96}, "gate_proj.weight' is Float [80, 48]"),
            ({"tie_word_embeddings": True}, "lm_head.weight differs"),
            ({"pad_token_id": 320, "eos_token_id": [2, 999]}, "is 999; pad_token_id in model/config.json is 320"),
        ]
        for changes, message in cases:
            with self.subTest(message):
                config.write_text(json.dumps(json.loads(original) | changes))
                self.assertIn(message, self.keel("import model", code=2).stderr)
                self.assertFalse((self.folder / "runs").exists())

    def test_damaged_weights_are_refused(self) -> None:
        self.save(shard="100KB")
        shard = sorted(self.folder.glob("model/*.safetensors"))[-1]
        whole = shard.read_bytes()
        for content, message in (
            (whole[:-4], "its header describes"),
            (whole[:-4] + b"\xff" * 4, "is not finite"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ):
            shard.write_bytes(content)
            self.assertIn(message, self.keel("import model", code=2).stderr)
        shard.unlink()
        self.assertIn(f"lists the shard {shard.name}", self.keel("import model", code=2).stderr)

    def check_growth(self, model: Any, rows: int, tokens: int) -> None:
        self.assertIn(f"head grow by {tokens - rows}.", self.keel("import model --out run").stderr)
        ids = self.ids[:, :8].contiguous()
        found = self.logits("run", ids)
        self.assertEqual(found.shape[2], tokens)
        self.assert_same_logits(found, model, ids)
        self.keel("export run --out grown")
        grown = self.loaded("grown")
        for table in ("get_input_embeddings", "get_output_embeddings"):
            old, new = getattr(model, table)().weight, getattr(grown, table)().weight
            self.assertTrue(new[:rows].equal(old))
            torch.testing.assert_close(new[rows:], old.mean(0).expand(tokens - rows, -1))

    def test_added_tokens_grow_the_tables(self) -> None:
        tokenizer = trained_tokenizer()
        tokenizer.add_special_tokens({"pad_token": "<pad>", "additional_special_tokens": ["<a>", "<b>"]})
        model = self.save(tokenizer)
        self.edit("generation_config.json", pad_token_id=tokenizer.pad_token_id)
        self.check_growth(model, 320, 323)
        self.keel("generate run --device cpu --max-tokens 2 --prompt <a><b>")

    def save_wide(self, rows: int, tokens: int) -> Any:
        file = json.loads(trained_tokenizer().backend_tokenizer.to_str())
        file["model"]["vocab"] |= {f"word{index}": index for index in range(320, tokens)}
        wide = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(file)))
        return self.save(wide, vocab_size=rows, hidden_size=8, num_hidden_layers=1)

    def test_a_table_of_262144_grows_for_262208_tokens(self) -> None:
        self.check_growth(self.save_wide(262_144, 262_208), 262_144, 262_208)

    def test_a_table_of_262208_is_padding_for_262144_tokens(self) -> None:
        model = self.save_wide(262_208, 262_144)
        self.assertIn("the other 64 are padding", self.keel("import model --out run").stderr)
        ids = torch.tensor([[0, 262_143, 65_536, 7]])
        found = self.logits("run", ids)
        self.assertEqual(found.shape[2], 262_144)
        self.assert_same_logits(found, model, ids)
        self.keel("export run --out again")
        again = self.loaded("again")
        self.assertTrue(again.lm_head.weight.equal(model.lm_head.weight))
        self.assertEqual(again.generation_config.suppress_tokens, list(range(262_144, 262_208)))

    def test_a_fine_tuned_model_goes_back_with_its_chat_template(self) -> None:
        tokenizer = trained_tokenizer()
        tokenizer.chat_template = "<s>{{ messages[0].content }}"
        self.save(tokenizer)
        self.keel("import model --out base")
        (self.folder / "prose.txt").write_text(PROSE)
        tune = "train base/config.yaml --device cpu --set data.path=prose.txt --set train.steps=20 --set train.lr=1e-2"
        self.assertIn("into another --out", self.keel(f"{tune} --out base --overwrite", code=2).stderr)
        self.assertIn("made for another", self.keel(f"{tune} --set data.tokenizer=bytes", code=2).stderr)
        self.keel(f"{tune} --out idle --set train.lr=1e-12 --stop-after 1")
        before = self.loss("base", "prose.txt")
        self.assertAlmostEqual(self.loss("idle", "prose.txt"), before, delta=1e-5)
        self.keel(f"{tune} --out tuned")
        self.assertLess(self.loss("tuned", "prose.txt"), before - 1)
        self.keel("export tuned --out out/")
        self.assert_same_logits(self.logits("tuned", self.ids), self.loaded("out"), self.ids)
        exported = transformers.AutoTokenizer.from_pretrained(self.folder / "out")
        self.assertEqual(exported.apply_chat_template([{"content": "Hi"}], tokenize=False), "<s>Hi")

    def test_a_model_trained_on_bytes_goes_out_and_comes_back_with_nsa(self) -> None:
        (self.folder / "prose.txt").write_text(PROSE)
        config = ROOT / "configs/lm-tiny.yaml"
        short = "--device cpu --set data.path=prose.txt --set train.warmup_steps=5"
        self.keel(f"train {short} --out dense --set model.attention=full --set train.steps=100", config)
        self.keel("export dense --out out")
        model, tokenizer = self.loaded("out"), transformers.AutoTokenizer.from_pretrained(self.folder / "out")
        self.assertEqual(tokenizer("Größe 12\n").input_ids, list("Größe 12\n".encode()))
        ids = torch.tensor([list(PROSE[500:700].encode())])
        self.assert_same_logits(self.logits("dense", ids), model, ids)
        self.assert_same_greedy_text("dense", model, tokenizer, "the Lic", 30)

        self.keel("import out --out sparse --attention nsa --set model.nsa.selected=3 --set model.window=32")
        start = self.loss("sparse", "prose.txt")
        self.assertAlmostEqual(start, self.loss("dense", "prose.txt"), delta=0.05)
        self.keel(f"train sparse/config.yaml {short} --out tuned --set train.steps=30 --set train.lr=2e-3")
        self.assertLess(self.loss("tuned", "prose.txt"), start - 0.02)
        self.assertEqual((self.folder / "tuned/events.jsonl").read_text(), "")
        self.assertIn("this one has nsa", self.keel("export tuned", code=2).stderr)

    def test_nothing_is_replaced_unasked(self) -> None:
        self.save()
        self.keel("import model --out run")
        self.assertIn("--overwrite", self.keel("import model --out run", code=2).stderr)
        self.assertIn("is not a run", self.keel("import model --out model --overwrite", code=2).stderr)
        (self.folder / "model/tokenizer_config.json").unlink()
        self.keel("import model --out run --overwrite")
        self.assertFalse((self.folder / "run/tokenizer_config.json").exists())
        self.keel("export run --out out")
        self.assertIn("--overwrite", self.keel("export run --out out", code=2).stderr)
        self.keel("export run --out out --overwrite")
        (self.folder / "out/README.md").write_text("mine")
        self.assertIn("README.md is no part", self.keel("export run --out out --overwrite", code=2).stderr)

    def test_safetensors_opens_every_file_of_checkpoints_and_bundles(self) -> None:
        for config in ("lm-tiny", "quickstart"):
            options = f"--device cpu --out {config} --set train.precision=fp16 --inject bad-token@2"
            self.keel(f"train {options} --set train.batch_size=2", ROOT / f"configs/{config}.yaml", code=3)
        files = [*self.folder.rglob("*.safetensors"), *(ROOT / "tests/fixtures").rglob("*.safetensors")]
        self.assertGreaterEqual(len(files), 20)
        for file in files:
            tensors = safetensors.torch.load_file(file)
            self.assertTrue(tensors or file.parts[-2:] == ("step-0", "training.safetensors"), file)  # An import's.
            self.assertTrue(all(tensor.isfinite().all() for tensor in tensors.values()), file)


class SmolLm(Exchange):
    def test_logits_and_greedy_text(self) -> None:
        source = Path(os.environ["KEEL_MODELS"]) / "SmolLM2-135M-Instruct"
        if not (source / "model.safetensors").exists():
            self.skipTest(f"needs {source}, which scripts/test downloads")
        model, tokenizer = self.loaded(source), transformers.AutoTokenizer.from_pretrained(source)
        self.keel("import --out run", source)
        ids = tokenizer(PROSE, return_tensors="pt").input_ids[:, :512].contiguous()
        self.assert_same_logits(self.logits("run", ids), model, ids)
        question = [{"role": "user", "content": "What is the capital of France?"}]
        chat = tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True)
        self.assertIn("Paris", self.assert_same_greedy_text("run", model, tokenizer, chat, 60))
        self.assert_same_greedy_text("run", model, tokenizer, "Once upon a time", 60)
        self.keel("export run --out out")
        with torch.no_grad():
            self.assertTrue(self.loaded("out")(ids[:, :32]).logits.equal(model(ids[:, :32]).logits))
