"""T5 and flan-t5 against transformers."""

# mypy: disable-error-code=import-not-found

import json
import os
import re
import sys
import unittest
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from exchange import PROSE
from support import InFolder

MODELS = Path(os.environ["KEEL_MODELS"])
PROMPTS = [
    "translate English to German: The house is wonderful.",
    "Où est le café de Zoë? Cafe\u0301 ﬁne ½ \uff21\uff22 你好 {x}",
    "  odd\u00a0spaces \t and\n\nlines\u2003here \u200b ",
    "The <extra_id_0> walks in<extra_id_1>, the park </s>",
]
CHOICES = ["Das Haus ist wunderbar.", " <extra_id_0> dog <extra_id_1>", "Ünïcode  ?", ""]
ROWS = [
    {"prompt": f"Say {word} {n} times", "completion": f"{word} " * n} for word in ("cat", "no") for n in range(1, 21)
]


def logprob(model: Any, tokenizer: Any, prompt: str, choice: str) -> tuple[float, int]:
    """And the number of its tokens. An end token that the text has is not doubled."""
    inputs, labels = (tokenizer(text.removesuffix("</s>"), return_tensors="pt").input_ids for text in (prompt, choice))
    with torch.no_grad():
        return -model(inputs, labels=labels).loss.item() * labels.numel(), labels.numel()


def loaded(folder: Path) -> tuple[Any, Any]:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


class AgainstTransformers(InFolder):
    def write(self, name: str, rows: list[Any]) -> None:
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def lines(self, command: str) -> list[Any]:
        return [json.loads(line) for line in self.keel(command + " --device cpu").stdout.splitlines()]

    def compare(self, run: str, model: Any, tokenizer: Any, prompts: list[str] = PROMPTS) -> None:
        self.write("questions.jsonl", [{"prompt": prompt, "choices": CHOICES} for prompt in prompts])
        errors = []
        for line in self.lines(f"score {run} questions.jsonl"):
            for choice, found in zip(CHOICES, line["logprobs"], strict=True):
                expected, tokens = logprob(model, tokenizer, line["prompt"], choice)
                errors.append(abs(found - expected) / tokens)
        print(f"error {max(errors):.1e};", end=" ", file=sys.stderr)
        self.assertLess(max(errors), 1e-4)

        answers = self.lines(f"generate {run} --prompts questions.jsonl --temperature 0 --max-tokens 12")
        self.assertEqual(len(answers), len(prompts))
        for line in answers:
            inputs = tokenizer(line["prompt"].removesuffix("</s>"), return_tensors="pt")
            ids = model.generate(**inputs, max_new_tokens=12)[0].tolist()
            words = [token for token in ids if token > 1]
            self.assertEqual(line["completion"], tokenizer.decode(words) if words else "")


class RandomModel(AgainstTransformers):
    """Random weights, and a tokenizer of single characters and a few words."""

    def make(self, **settings: Any) -> Any:
        pieces = sorted({*PROSE.replace("\n", " ").replace(" ", "▁"), "▁cat", "▁no", "▁Say", "▁times", "▁the"})
        special = [(text, 0.0) for text in ("<pad>", "</s>", "<unk>")]
        vocabulary = [*special, *((piece, -3 - i / 97) for i, piece in enumerate(pieces))]
        vocabulary += [("<extra_id_1>", 0.0), ("<extra_id_0>", 0.0)]
        transformers.T5Tokenizer(vocab=vocabulary, extra_ids=2).save_pretrained(self.folder / "base")
        torch.manual_seed(1)
        sizes = {"d_model": 32, "d_kv": 16, "num_heads": 3, "d_ff": 48, "num_layers": 3, "num_decoder_layers": 2}
        buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
        config = transformers.T5Config(
            vocab_size=len(vocabulary), decoder_start_token_id=0, **sizes, **buckets, **settings
        )
        transformers.T5ForConditionalGeneration(config).save_pretrained(self.folder / "base")
        self.write("rows.jsonl", ROWS)
        self.keel("import base --out imported")
        return loaded(self.folder / "base")


class Tiny(RandomModel):
    def test_it_answers_scores_and_evaluates_packed_rows(self) -> None:
        model, tokenizer = self.make()
        self.compare("imported", model, tokenizer, [PROMPTS[0], PROMPTS[3], PROSE[:300]])
        scores = [logprob(model, tokenizer, row["prompt"], row["completion"]) for row in ROWS]
        line = self.lines("eval imported --data rows.jsonl --json")[0]
        self.assertEqual(line["tokens"], sum(tokens for _, tokens in scores))
        self.assertAlmostEqual(line["loss"], -sum(nats for nats, _ in scores) / line["tokens"], delta=1e-5)
        sample = "generate imported --prompt cat --temperature 1 --count 2 --max-tokens 9 --device cpu"
        answers = self.keel(sample).stdout
        self.assertEqual(len(set(answers.splitlines())), 2)
        self.assertEqual(self.keel(sample + " --no-cache").stdout, answers)

    def test_a_model_that_shares_its_head_but_does_not_scale_its_output(self) -> None:
        model, tokenizer = self.make(tie_word_embeddings=False)
        self.compare("imported", model, tokenizer, PROMPTS[:1])

    def test_it_is_tuned_and_exported(self) -> None:
        base, _ = self.make(feed_forward_proj="gated-gelu")
        prompts = [ROWS[2]["prompt"], PROMPTS[0]]
        some = "--set lora.targets=[v,wi_1] --set lora.dropout=0.1"
        for run, settings in {"whole": "--set lora.rank=0", "lora": "", "some": some}.items():
            verdict = self.keel(f"tune base rows.jsonl --out {run} --set train.lr=1e-2 --device cpu {settings}").stdout
            self.assertRegex(verdict, r"(?s)Say (cat|no) \d+ times.*Held-out loss")
            before, after = (self.lines(f"eval {name} --data rows.jsonl --json")[0] for name in ("imported", run))
            self.assertLess(after["loss"], 0.8 * before["loss"])
            self.keel(f"export {run}")
            self.compare(run, *loaded(self.folder / run / "huggingface"), prompts)
        for run in ("lora", "some"):
            self.keel(f"export {run} --adapter --overwrite")
            base, tokenizer = loaded(self.folder / "base")
            self.compare(
                run, peft.PeftModel.from_pretrained(base, self.folder / run / "huggingface"), tokenizer, prompts
            )

    def test_no_unknown_token_is_learned_unless_asked_for(self) -> None:
        self.make()
        tune = "tune base rows.jsonl --overwrite --out run --set train.steps=1 --device cpu"
        unwritable = [{"prompt": f"Say {n}", "completion": "cat 猫"} for n in range(14)]

        def examples(log: str) -> int:
            return sum(map(int, re.findall(r"(\d+) (?:examples with|more are held out)", log)))

        self.write("rows.jsonl", ROWS + unwritable[:13])
        log = self.keel(tune).stderr
        self.assertEqual(len(re.findall(r"13 of 53 answers .*rows.jsonl:41. They are left out", log)), 1)
        self.assertEqual(examples(log), 40)
        self.write("rows.jsonl", ROWS + unwritable)
        self.assertRegex(self.keel(tune, code=2).stderr, "14 of 54 answers .*rows.jsonl:41.*data.bad_characters")
        self.assertEqual(examples(self.keel(tune + " --set data.bad_characters=replace").stderr), 54)

    def test_the_guards_watch_both_sides_and_other_data_is_refused(self) -> None:
        self.make()
        train = "train imported/config.yaml --set data.path=rows.jsonl --set train.steps=3 --overwrite --out run"
        for fault, words in {
            "bad-token": "encoder token.*the prompt of",
            "bad-decoder-token": "decoder token.*the answer of",
        }.items():
            self.assertRegex(self.keel(f"{train} --inject {fault}@2", code=3).stderr, words + ".*rows.jsonl:")
        self.assertIn("Reproduced", self.keel("replay run/crashes/step-2").stdout)
        turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant") * 2]
        for row, words in (
            ({"messages": turns}, "one answer to one prompt"),
            ({"text": "Hi"}, "prompts and their answers"),
        ):
            self.write("rows.jsonl", [row])
            self.assertIn(words, self.keel(train, code=2).stderr)
        self.assertIn("does not take", self.keel("export imported --gguf f16", code=2).stderr)


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class Gpu(RandomModel):
    def test_a_graph_learns_what_the_cpu_does_and_answers_alike(self) -> None:
        self.make(feed_forward_proj="gated-gelu")
        for rank in (0, 4):
            tune = f"tune base rows.jsonl --overwrite --set lora.rank={rank} --set train.lr=3e-3 --set train.steps=12"
            self.keel(f"{tune} --out cpu --device cpu")
            self.assertRegex(self.keel(f"{tune} --out gpu --device cuda").stderr, r"1\d as a graph")
            before, expected, found = (
                self.lines(f"eval {run} --data rows.jsonl --json")[0]["loss"] for run in ("imported", "cpu", "gpu")
            )
            self.assertLess(abs(found - expected), 0.05 * (before - expected))
        ask = "generate gpu --prompt cat --temperature 0 --max-tokens 20 --set train.precision=fp32 --device"
        self.assertEqual(self.keel(ask, "cuda").stdout, self.keel(ask, "cpu").stdout)


class Published(AgainstTransformers):
    def test_the_published_weights_and_their_export(self) -> None:
        for name in ("flan-t5-small", "t5-small"):
            if not (MODELS / name / "model.safetensors").exists():
                self.skipTest(f"needs {MODELS / name}, which scripts/test downloads")
            self.keel(f"import {MODELS / name} --out {name}")
            model, tokenizer = loaded(MODELS / name)
            long = "summarize: " + PROSE[:5500]
            self.assertGreater(len(tokenizer(long).input_ids), 1000)
            self.compare(name, model, tokenizer, [*PROMPTS, long])
            self.keel(f"export {name}")
            self.compare(name, *loaded(self.folder / name / "huggingface"))
