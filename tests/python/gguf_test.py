"""GGUF exports in llama.cpp."""

# mypy: disable-error-code=import-not-found

import json
import os
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import transformers
from exchange import PROSE
from families_test import EachFamily
from support import BUILD, free_port
from tokenizer_families import SENTENCEPIECE, apply_rules
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

SERVER = Path(os.environ["KEEL_MODELS"]) / "llama.cpp/bin/llama-server"
RULES = {"llama 2": "llama2", "llama 3": "llama3", "mistral": "tekken", "qwen2": "qwen", "qwen3": "qwen"}
TEXT = "Licensed in 2004: it's  the Work,\n\n and 12345 Größe 🦊"


def tokenizer_with(rules: str) -> Any:
    is_sentencepiece = rules in SENTENCEPIECE
    tokenizer = Tokenizer(models.BPE(byte_fallback=is_sentencepiece))
    tokenizer.add_special_tokens(["<pad>", "<s>", "</s>"])
    apply_rules(tokenizer, rules, "<s>")
    alphabet = [] if is_sentencepiece else pre_tokenizers.ByteLevel.alphabet()
    size, specials = 200 if is_sentencepiece else 456, ["<pad>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(map(str.strip, PROSE.splitlines()), trainer)
    file = json.loads(tokenizer.to_str())
    if is_sentencepiece:
        file["model"]["vocab"] |= {f"<0x{byte:02X}>": size + byte for byte in range(256)}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(file)), eos_token="</s>")


class InLlamaCpp(EachFamily):
    def export(self, line: str, code: int = 0) -> str:
        path = f"PATH={Path(os.environ['KEEL_MODELS']) / 'transformers/bin'}"
        return self.run_program("env", path, BUILD / "keel", "export", *line.split(), code=code).stderr

    @contextmanager
    def served(self, folder: str) -> Iterator[Callable[..., Any]]:
        if not SERVER.exists():
            self.skipTest(f"needs {SERVER}, which scripts/test installs where there is micromamba")
        port = free_port()
        options = f"--host 127.0.0.1 --port {port} -t 1 -np 1 --jinja -ctk f32 -ctv f32 -fa off --no-webui".split()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def ask(path: str, **fields: Any) -> Any:
            with opener.open(f"http://127.0.0.1:{port}/{path}", json.dumps(fields).encode()) as reply:
                return json.loads(reply.read().decode(errors="replace"))

        log = self.folder / "server.log"
        with log.open("w") as file:
            server = subprocess.Popen([SERVER, "-m", self.folder / folder / "model.gguf", *options], stderr=file)
        try:
            while "server is listening" not in log.read_text(errors="replace"):
                self.assertIsNone(server.poll(), log.read_text(errors="replace")[-2000:])
                time.sleep(0.05)
            yield ask
        finally:
            server.kill()
            server.wait()

    def test_each_family_gives_keels_tokens_and_greedy_text(self) -> None:
        for name, settings in self.families():
            with self.subTest(name):
                self.save(tokenizer_with(RULES.get(name, name)), **settings, vocab_size=460)
                self.keel("import model --out base")
                tuning = "--set train.steps=150 --set train.lr=1e-2 --set lora.rank=8 --set data.sequence_length=32"
                self.keel(f"tune base prose.txt --out run --device cpu {tuning}")
                self.export("run --gguf f16 --out out")
                count = 40 if name in ("gemma3", "llama 2", "llama 3") else 16  # Within the window of the others.
                line = f"generate run --device cpu --temperature 0 --max-tokens {count} --prompt Licensed"
                with self.served("out") as ask:
                    tokens = ask("tokenize", content=TEXT + "</s>", add_special=True)["tokens"]
                    found = ask("completion", prompt="Licensed", temperature=0, n_predict=count)["content"]
                self.assertEqual(tokens, self.tokenizer(TEXT + "</s>").input_ids)
                self.assertEqual(f"Licensed{found}\n", self.keel(line).stdout)

    def test_smollm2_answers_the_same(self) -> None:
        self.keel("import --out run", self.published("SmolLM2-135M-Instruct"))
        self.export("run --gguf f16 --out out")
        self.assertIn(
            'SYSTEM """You are a helpful AI assistant named SmolLM', (self.folder / "out/Modelfile").read_text()
        )
        questions = ["Who are you?", "What is 12 + 30?", "Name a colour.", "Translate 'cat' into German."]
        (self.folder / "prompts.jsonl").write_text("".join(json.dumps({"prompt": text}) + "\n" for text in questions))
        lines = self.keel("generate run --device cpu --chat --temperature 0 --max-tokens 20 --prompts prompts.jsonl")
        with self.served("out") as ask:
            for line in map(json.loads, lines.stdout.splitlines()):
                messages = [{"role": "user", "content": line["prompt"]}]
                (found,) = ask("v1/chat/completions", messages=messages, temperature=0, max_tokens=20)["choices"]
                self.assertEqual(found["message"]["content"], line["completion"])
                self.assertEqual(found["finish_reason"], line["finish_reason"])

    def test_q8_0_is_near_f16_and_only_an_untouched_export_is_replaced(self) -> None:
        self.save(hidden_size=64)
        self.keel("import model --out run")
        self.export("run --gguf f16 --out out")
        shutil.copytree(self.folder / "out", self.folder / "f16")
        self.export("run --gguf q8_0 --out out --overwrite")
        self.assertEqual(sorted(file.name for file in (self.folder / "out").iterdir()), ["Modelfile", "model.gguf"])
        exact, rounded = (gguf.GGUFReader(self.folder / name / "model.gguf").tensors for name in ("f16", "out"))
        self.assertEqual({tensor.tensor_type.name for tensor in rounded}, {"F32", "F16", "Q8_0"})
        for one, other in zip(exact, rounded, strict=True):
            error = gguf.dequantize(other.data, other.tensor_type) - one.data
            self.assertLess(np.abs(error).max(), np.abs(one.data).max() / 200)

        with (self.folder / "out/Modelfile").open("a") as file:
            file.write("SYSTEM mine\n")
        self.assertIn("will not replace", self.export("run --gguf f16 --out out --overwrite", code=2))
        self.keel("import model --out sparse --attention nsa")
        self.assertIn("no Native Sparse Attention", self.export("sparse --gguf f16", code=2))
