"""keel import and keel export against transformers."""

# mypy: disable-error-code=import-not-found

import json
import shutil
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from exchange import PROSE, ROOT, Exchange, trained_tokenizer


class Small(Exchange):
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
            ({"architectures": ["Gemma2ForCausalLM"], "model_type": "gemma2"}, '["Gemma2ForCausalLM"] of'),
            ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
            ({"rope_parameters": {"rope_type": "longrope"}}, 'rope_parameters.rope_type is "longrope"'),
            ({"rope_scaling": {"type": "dynamic", "factor": 2}}, 'rope_scaling.type is "dynamic"'),
            ({"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 0.7}}, "rope_scaling.mscale is 0.7"),
            ({"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling.factor must be a number above 0, but is missing"),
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
        self.assertIn("as a KeelForCausalLM", self.keel("export tuned").stdout)

    def test_attention_is_not_changed_without_advice(self) -> None:
        self.save()
        self.keel("import model --out dense")
        self.keel("import model --out sparse --attention nsa --set model.nsa.branches=all")
        for command in ("generate dense", "train dense/config.yaml --set data.path=prose.txt"):
            refusal = self.keel(f"{command} --device cpu --set model.attention=nsa", code=2).stderr
            self.assertIn("keel import FOLDER --attention nsa", refusal)
        self.assertIn("model.nsa.force", self.keel("generate sparse --set model.attention=full", code=2).stderr)

    def test_heads_that_the_kernels_of_nsa_lack_are_not_converted(self) -> None:
        self.save(head_dim=256)
        self.assertIn("heads of 256", self.keel("import model --out sparse --attention nsa", code=2).stderr)
        self.assertFalse((self.folder / "sparse").exists())

    def test_an_export_has_the_type_and_the_files_of_its_source(self) -> None:
        for dtype in (torch.float16, torch.bfloat16):
            self.save(dtype=dtype)
            (self.folder / "model/tokenizer.model").write_bytes(b"\x0a\xff")
            self.keel("import model --out run --overwrite")
            self.keel("export run --out out --overwrite")
            before, after = (
                safetensors.torch.load_file(self.folder / name / "model.safetensors") for name in ("model", "out")
            )
            torch.testing.assert_close(after, before, rtol=0, atol=0)
        tune = (
            "train run/config.yaml --device cpu --overwrite --out tuned --set data.path=prose.txt --set train.steps=1"
        )
        for rank, dtype in ((0, torch.bfloat16), (2, torch.float32)):
            self.keel(f"{tune} --set lora.rank={rank}")
            self.keel("export tuned --out out --overwrite")
            self.assertEqual(transformers.AutoModelForCausalLM.from_pretrained(self.folder / "out").dtype, dtype)
            self.assertEqual((self.folder / "out/tokenizer.model").read_bytes(), b"\x0a\xff")

    def test_the_generation_config_gives_the_defaults_and_reaches_the_export_of_a_tuned_run(self) -> None:
        plain = self.save()
        self.keel("import model --out run")
        greedy = self.assert_same_greedy_text("run", plain, self.tokenizer, "The", 60, "")
        self.edit("generation_config.json", repetition_penalty=1.5)
        self.keel("import model --out run --overwrite")
        self.assertNotEqual(
            self.assert_same_greedy_text("run", self.loaded("model"), self.tokenizer, "The", 60, ""), greedy
        )
        self.assert_same_greedy_text("run", plain, self.tokenizer, "The", 60, "--repetition-penalty 1")

        settings = {"do_sample": True, "temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.1, "min_p": 0.1}
        self.edit("generation_config.json", **settings)
        self.assertIn("does not apply the model's min_p", self.keel("import model --out run --overwrite").stderr)
        self.keel("train run/config.yaml --device cpu --out tuned --set data.path=prose.txt --set train.steps=1")
        shutil.rmtree(self.folder / "run")
        spelled = "--temperature 0.7 --top-k 50 --top-p 0.9 --repetition-penalty 1.1"
        texts = [
            self.keel(f"generate tuned --device cpu --prompt The {flags}").stdout
            for flags in ("", spelled, "--top-k 0")
        ]
        self.assertEqual(texts[0], texts[1])
        self.assertNotEqual(texts[0], texts[2])
        self.keel("export tuned --out out")
        exported = transformers.GenerationConfig.from_pretrained(self.folder / "out")
        self.assertEqual({key: getattr(exported, key) for key in settings}, settings)
        self.edit("generation_config.json", top_p=7)
        self.assertIn("top_p must be at most 1", self.keel("import model", code=2).stderr)

    def test_declared_tokens_are_those_of_transformers_also_after_an_export(self) -> None:
        self.save(vocab_size=323)
        declared = {"320": {"content": "<think>", "special": False}, "321": {"content": "<end>", "special": True}}
        self.edit(
            "tokenizer_config.json", added_tokens_decoder=declared, eos_token="<end>", extra_special_tokens=["<x>"]
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / "model")
        self.assertEqual(tokenizer("<think><end><x>").input_ids, [320, 321, 322])
        self.keel("import model --out run")
        model = self.loaded("model")
        self.assert_same_greedy_text("run", model, tokenizer, "a<think><end><x>", 10)
        self.keel("export run --out out")
        self.assertEqual(
            transformers.AutoTokenizer.from_pretrained(self.folder / "out").get_vocab(), tokenizer.get_vocab()
        )
        self.assert_usable_export("out", model, tokenizer("Licensed under", return_tensors="pt").input_ids)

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
        (self.folder / "out/README.md").unlink()
        self.loaded("out").save_pretrained(self.folder / "out")
        for theirs in ("model", "out"):
            self.assertIn("will not replace it", self.keel(f"export run --out {theirs} --overwrite", code=2).stderr)

    def test_safetensors_opens_every_file_of_checkpoints_and_bundles(self) -> None:
        for config in ("lm-tiny", "quickstart"):
            options = f"--device cpu --out {config} --set train.precision=fp16 --inject bad-token@2"
            self.keel(f"train {options} --set train.batch_size=2", ROOT / f"configs/{config}.yaml", code=3)
        files = [*self.folder.rglob("*.safetensors"), *(ROOT / "tests/fixtures").rglob("*.safetensors")]
        self.assertGreaterEqual(len(files), 20)
        of_imports = [(folder, "training.safetensors") for folder in ("step-0", "base")]
        for file in files:
            tensors = safetensors.torch.load_file(file)
            self.assertTrue(tensors or file.parts[-2:] in of_imports, file)
            self.assertTrue(all(tensor.isfinite().all() for tensor in tensors.values()), file)


class Published(Exchange):
    def test_gpt2(self) -> None:
        source = self.published("gpt2")
        model, tokenizer = self.loaded(source), transformers.AutoTokenizer.from_pretrained(source)
        self.keel("import --out run", source)
        # After a long run of spaces, fp32 itself leaves GPT-2's logits open by more than the tolerance.
        ids = tokenizer(" ".join(PROSE.split()), return_tensors="pt").input_ids[:, :512].contiguous()
        self.assert_same_logits(self.logits("run", ids), model, ids)
        self.assert_same_greedy_text("run", model, tokenizer, "Once upon a time", 30)
        self.keel("export run --out out")
        with torch.no_grad():
            self.assertTrue(self.loaded("out")(ids[:, :32]).logits.equal(model(ids[:, :32]).logits))

    def test_smollm2(self) -> None:
        source = self.published("SmolLM2-135M-Instruct")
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
        for name in ("config.json", "generation_config.json"):
            exported = json.loads((self.folder / "out" / name).read_text())
            self.assertEqual([exported[f"{kind}_token_id"] for kind in ("bos", "eos", "pad")], [1, 2, 2])

    def test_smollm2_finds_pass_keys_unless_they_lie_beyond_its_windows(self) -> None:
        self.keel("import --out run", self.published("SmolLM2-135M-Instruct"))
        test = "eval run --device cpu --json --passkey 200 --trials 2"
        # Through 30 layers, a window of 2 reaches back 30 tokens.
        for window, found in (("", [1, 1]), ("--set model.attention=window --set model.window=2", [0, 0])):
            result = self.keel(f"{test} {window} --data", ROOT / "LICENSE")
            self.assertEqual(json.loads(result.stdout)["by_depth"], found)
