"""Each family of models against transformers, with small random weights."""

# mypy: disable-error-code=import-not-found

import json
import shutil
import sys
from collections.abc import Iterator
from typing import Any

import peft
import safetensors.torch
import torch
import transformers
from exchange import PROSE, SMALL_LLAMA, Exchange, trained_tokenizer

FULL, WINDOW = "full_attention", "sliding_attention"
ORIGINAL = {"original_max_position_embeddings": 32, "rope_theta": 500.0}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama 2": {"num_key_value_heads": 4, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "llama 3": {
        "rope_parameters": {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        | ORIGINAL
    },
    "mistral": {"model_type": "mistral", "sliding_window": 24},
    "qwen2": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 24,
        "max_window_layers": 1,
        "rope_parameters": {"rope_type": "yarn", "factor": 4.0} | ORIGINAL,
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
    "gemma3": {
        "model_type": "gemma3_text",
        "head_dim": 256,
        "query_pre_attn_scalar": 168,
        "sliding_window": 24,
        "layer_types": [WINDOW, FULL],
        "rope_parameters": {
            FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 5000.0},
            WINDOW: {"rope_type": "default", "rope_theta": 100.0},
        },
    },
    "gpt2": {"model_type": "gpt2", "n_inner": 80},
}


class EachFamily(Exchange):
    def families(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, settings in FAMILIES.items():
            shutil.rmtree(self.folder)
            self.folder.mkdir()
            print(f"\n{name}:", end=" ", file=sys.stderr)
            yield name, settings


class Cpu(EachFamily):
    def test_logits_and_greedy_text_agree_before_and_after_tuning_and_export(self) -> None:
        for name, settings in self.families():
            with self.subTest(name):
                model = self.save(**settings)
                self.keel("import model --out base")
                self.assert_same_logits(self.logits("base", self.ids), model, self.ids)
                self.assert_same_greedy_text("base", model, self.tokenizer, "Licensed under", 40)
                self.keel("export base --out same")
                self.assert_same_logits(self.logits("base", self.ids), self.loaded("same"), self.ids)
                self.assert_usable_export(
                    "same", model, self.tokenizer("Licensed under", return_tensors="pt").input_ids
                )

                tuning = "--set data.path=prose.txt --set train.steps=10 --set train.warmup_steps=1 --set train.lr=1e-2"
                self.keel(f"train base/config.yaml --device cpu --out tuned {tuning}")
                self.assertLess(self.loss("tuned", "prose.txt"), self.loss("base", "prose.txt") - 0.3)
                self.keel("export tuned --out out")
                self.assertIs(type(self.loaded("out")), type(model))
                self.assert_same_logits(self.logits("tuned", self.ids), self.loaded("out"), self.ids)

    def test_configs_as_version_4_wrote_them(self) -> None:
        older = {
            "qwen2": {"rope_theta": 500.0, "rope_scaling": {"type": "yarn", "factor": 4.0} | ORIGINAL},
            "gemma3": {
                "rope_theta": 5000.0,
                "rope_local_base_freq": 100.0,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
                "sliding_window_pattern": 2,
            },
        }
        for name, keys in older.items():
            with self.subTest(name):
                model = self.save(**FAMILIES[name])
                self.edit("config.json", rope_parameters=None, layer_types=None, **keys)
                self.keel("import model --out run --overwrite")
                self.assert_same_logits(self.logits("run", self.ids), model, self.ids)

    def test_gemma_3_with_a_vision_model_gives_its_language_model(self) -> None:
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.Gemma3Config(text_config=SMALL_LLAMA | FAMILIES["gemma3"], vision_config=vision)
        model = transformers.Gemma3ForConditionalGeneration(config).eval()
        model.save_pretrained(self.folder / "model")
        trained_tokenizer().save_pretrained(self.folder / "model")
        self.assertIn("without the vision model", self.keel("import model --out run").stderr)
        ids = torch.arange(1, 101).unsqueeze(0)
        self.assert_same_logits(self.logits("run", ids), model, ids)

        (self.folder / "prose.txt").write_text(PROSE)
        tuning = "--set data.path=prose.txt --set train.steps=5 --set train.warmup_steps=1 --set train.lr=1e-2"
        self.keel(f"train run/config.yaml --device cpu --out tuned {tuning} --set lora.rank=2")
        self.keel("export tuned --out adapter --adapter")
        found = self.logits("tuned", ids)
        self.assertGreater((found - model(ids).logits).abs().max(), 0.1)
        self.assert_same_logits(found, peft.PeftModel.from_pretrained(model, self.folder / "adapter"), ids)
        self.assert_same_logits(found, peft.AutoPeftModelForCausalLM.from_pretrained(self.folder / "adapter"), ids)

    def test_a_conversion_to_nsa_keeps_the_windows_and_nearly_the_loss(self) -> None:
        self.save(**FAMILIES["qwen2"])
        self.keel("import model --out dense")
        self.keel("import model --out sparse --attention nsa --set model.nsa.branches=all")
        self.assertAlmostEqual(self.loss("sparse", "prose.txt"), self.loss("dense", "prose.txt"), delta=0.02)
        weights = safetensors.torch.load_file(self.folder / "sparse/checkpoints/step-0/model.safetensors")
        self.assertEqual({name.split(".")[2] for name in weights if ".gate." in name}, {"0"})
        self.save(**FAMILIES["mistral"])
        self.assertIn(
            "every layer of this model has a window", self.keel("import model --attention nsa", code=2).stderr
        )

    def test_every_family_with_full_attention_converts_and_reports_the_mass(self) -> None:
        for name, settings in self.families():
            if name == "mistral":
                continue
            with self.subTest(name):
                narrower: dict[str, Any] = {"head_dim": 64} if name == "gemma3" else {}
                self.save(**settings | narrower)
                blocks = "--set model.nsa.stride=16 --set model.nsa.block=16 --set model.nsa.selected=3"
                printed = self.keel(f"import model --out sparse --attention nsa --data prose.txt {blocks}").stdout
                percent = float(printed.split("blocks hold ")[1].split("%")[0])
                self.assertTrue(0 < percent < 100, printed)

    def test_a_llama_with_a_window_leaves_as_a_mistral(self) -> None:
        model = self.save(**FAMILIES["mistral"])
        self.keel("import model --out run --set model.family=llama")
        self.assertIn("--set model.family=mistral", self.keel("export run").stderr)
        self.keel("export run --out out --set model.family=mistral")
        with torch.no_grad():
            self.assertTrue(self.loaded("out")(self.ids).logits.equal(model(self.ids).logits))

    def test_gpt_2_takes_no_more_positions_than_it_has_learned(self) -> None:
        self.save(**FAMILIES["gpt2"])
        self.keel("import model --out run")
        for command in (
            "train run/config.yaml --set data.sequence_length=129",
            "generate run --set model.max_length=129",
        ):
            self.assertIn("has learned only 128 positions", self.keel(command, code=2).stderr)

    def test_gpt_2_scores_choices_that_only_fit_its_positions_one_by_one(self) -> None:
        model = self.save(**FAMILIES["gpt2"])
        self.keel("import model --out run")
        choices = [" " + " ".join(PROSE.split()[start:])[:65] for start in (30, 60, 90, 120)]
        rows = [{"prompt": prompt, "choices": choices} for prompt in ("The", " ".join(PROSE.split())[:45])]
        (self.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for line in map(json.loads, self.keel("score run rows.jsonl --device cpu").stdout.splitlines()):
            known = len(self.tokenizer(line["prompt"]).input_ids)
            texts = self.tokenizer([line["prompt"] + choice for choice in choices]).input_ids
            self.assertGreater(sum(map(len, texts)), 128)
            for ids, found in zip(texts, line["logprobs"], strict=True):
                logprobs = (
                    model(torch.tensor([ids])).logits[0].log_softmax(1)[range(known - 1, len(ids) - 1), ids[known:]]
                )
                self.assertAlmostEqual(found, logprobs.sum().item(), delta=1e-3)

    def test_what_a_family_has_beyond_keel_is_refused_by_name(self) -> None:
        cases: list[tuple[str, str, Any]] = [
            ("gemma3", "final_logit_softcapping", 30.0),
            ("gemma3", "use_bidirectional_attention", True),
            ("gemma3", "layer_types", [WINDOW, "chunked_attention"]),
            ("gemma3", "layer_types", [WINDOW]),
            ("qwen3", "attention_bias", True),
            ("mistral", "layer_types", [WINDOW, FULL]),
            ("gpt2", "scale_attn_by_inverse_layer_idx", True),
            ("gpt2", "activation_function", "relu"),
        ]
        for name, key, value in cases:
            with self.subTest(name, key=key):
                self.save(**FAMILIES[name])
                self.edit("config.json", **{key: value})
                self.assertIn(key, self.keel("import model", code=2).stderr)


class Gpu(EachFamily):
    def setUp(self) -> None:
        if not torch.cuda.is_available():
            self.skipTest("needs a GPU")
        super().setUp()

    def test_bf16_is_as_close_to_fp32_as_in_transformers_and_trains_under_the_graph(self) -> None:
        sizes: dict[str, Any] = {
            "hidden_size": 256,
            "intermediate_size": 512,
            "n_inner": 512,
            "initializer_range": 0.05,
        }
        for name, settings in self.families():
            with self.subTest(name):
                model = self.save(dtype=torch.bfloat16, **settings | sizes).cuda()
                self.keel("import model --out base")
                with torch.no_grad():
                    exact = model(self.ids.cuda()).logits.cpu()
                    rounded = transformers.AutoModelForCausalLM.from_pretrained(self.folder / "model").cuda()
                    self.assertEqual(rounded.dtype, torch.bfloat16)
                    theirs = (rounded(self.ids.cuda()).logits.cpu() - exact).norm() / exact.norm()
                ours = (self.logits("base", self.ids, "cuda", "bf16") - exact).norm() / exact.norm()
                print(f"keel {ours:.2e}, transformers {theirs:.2e};", end=" ", file=sys.stderr)
                self.assertLessEqual(ours, theirs)

                tuning = "--set data.path=prose.txt --set train.precision=bf16 --set train.lr=2e-3 --set train.steps=30"
                for rank in (0, 8):
                    log = self.keel(
                        f"train base/config.yaml --device cuda --out {rank} {tuning} --set lora.rank={rank}"
                    )
                    self.assertIn("0 skipped, 29 as a graph", log.stderr)
                    self.assertEqual((self.folder / f"{rank}/events.jsonl").read_text(), "")
                    lines = map(json.loads, (self.folder / f"{rank}/metrics.jsonl").read_text().splitlines())
                    losses = [line["loss"] for line in lines if line["split"] == "train"]
                    self.assertLess(losses[-1], losses[0] - 0.3)
