"""keel's tokenizers against the `tokenizers` package, and its exported ones in transformers."""

# mypy: disable-error-code=import-not-found

import array
import json
import os
import random
import unicodedata
from pathlib import Path
from typing import Any

import transformers
from support import BUILD, InFolder
from tokenizer_families import BYTE_LEVEL, SENTENCEPIECE, apply_rules, byte_level_after
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers.integrations.gguf import read_gguf_metadata
from transformers.tokenization_utils_base import generate_merges

MODELS = Path(os.environ["KEEL_MODELS"])
PROSE = (Path(__file__).resolve().parents[2] / "LICENSE").read_text()
TOKENS = BUILD / "tests/keel_tokens"
transformers.logging.set_verbosity_error()

# What some rule treats specially. The second list has combining marks, Hangul letters, and what NFC replaces.
PARTS = [*"aabeesSlA'''    \n\n\r\t112!!/.<>_=é語🙂½▁ſǅʰ\u00a0\u0085\u2028\u200d", "'ll", "'RE", "1234", "\r\n", "</"]
PARTS += [*"\u0301\u0301\u0323\u0338\u0345\u093e\u1100\u1161\u11a7\u11a8가\u212b\u0958\u1dfa", "<0x0A>", "> </"]
CHARACTERS = [chr(code) for code in range(1, 0x110000) if not 0xD800 <= code < 0xE000]


def random_texts(seed: int, count: int, tokens: list[str], exotic: float = 0.15) -> list[str]:
    draw = random.Random(seed)
    words = PROSE.split()

    def part() -> str:
        if draw.random() < exotic:
            return CHARACTERS[draw.randrange(draw.choice([0x250, 0x3100, 0x20000, len(CHARACTERS)]))]
        return draw.choice(draw.choices([PARTS, words, tokens], [16, 2, 2])[0])

    return ["".join(part() for _ in range(draw.randrange(60))) for _ in range(count)]


def tiny_tokenizer(family: str, missing: str = "", **options: Any) -> Any:
    """Its merges join characters at random, so that they would cross any boundary that keel missed."""
    draw = random.Random(1)
    if family in BYTE_LEVEL:
        spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        parts = [spell(part)[0][0] for part in PARTS]
    else:
        parts = [part.replace(" ", "▁") for part in PARTS if part not in "🙂\r"]
        alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(set("".join(parts)))
        options = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"} | options
    merges = [(part[:end], part[end]) for part in parts for end in range(1, len(part))]
    merges += [(draw.choice(parts), draw.choice(parts)) for _ in range(600)]
    merges += [("".join(draw.choice(merges)), draw.choice(parts)) for _ in range(300)]
    unmerged = [draw.choice(parts) + draw.choice(parts) for _ in range(200)]
    tokens = dict.fromkeys(["<unk>", *alphabet, *map("".join, merges), *unmerged])
    vocabulary = {token: number for number, token in enumerate(token for token in tokens if token != missing)}
    tokenizer = Tokenizer(models.BPE(vocabulary, list(dict.fromkeys(merges)), **options))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    apply_rules(tokenizer, family, "<s>")
    return tokenizer


class Comparison(InFolder):
    texts = 300

    def saved(self, tokenizer: Any) -> Path:
        tokenizer.save(str(self.folder / "tokenizer.json"), pretty=False)
        return self.folder / "tokenizer.json"

    def encoded(self, path: Path, texts: list[str]) -> list[Any]:
        (self.folder / "texts").write_text("".join(json.dumps(text) + "\n" for text in texts))
        output = self.run_program(TOKENS, "encode", path, "texts").stdout
        return [json.loads(line) for line in output.split("\n")[:-1]]

    def compare(self, tokenizer: Any, more: list[str] | None = None, cuts: bool = True, decode: bool = True) -> None:
        """On random text: the ids, the ids of the text when it arrives in pieces, and the decoded text."""
        added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        texts = random_texts(0, self.texts, added[:300]) + (more or [])
        results = self.encoded(self.saved(tokenizer), texts)
        for text, result in zip(texts, results, strict=True):
            plain = tokenizer.encode(text, add_special_tokens=False).ids
            self.assertEqual(result["ids"], tokenizer.encode(text).ids, ascii(text))
            self.assertEqual(result["streamed"], plain, ascii(text))
            if decode:
                self.assertEqual(result["text"], tokenizer.decode(plain, skip_special_tokens=False), ascii(text))
        self.assertEqual(sum(result["cuts"] for result in results) > self.texts, cuts)

    def compare_export(self, source: Path, model_type: str, expected: Any) -> Any:
        out = self.folder / "out"
        out.mkdir(exist_ok=True)
        self.run_program(TOKENS, "export", source, out)
        (out / "config.json").write_text(json.dumps({"model_type": model_type}))
        exported = transformers.AutoTokenizer.from_pretrained(out)
        texts = random_texts(1, 100, ["<s>", "</s>", "<|im_end|>", "<extra>"])
        self.assertEqual(exported(texts).input_ids, [expected.encode(text).ids for text in texts])
        return exported


class Rules(Comparison):
    def test_each_family(self) -> None:
        for family in BYTE_LEVEL + SENTENCEPIECE:
            with self.subTest(family):
                self.compare(tiny_tokenizer(family))

    def test_flags_of_added_tokens(self) -> None:
        draw = random.Random(2)
        for family in (BYTE_LEVEL + SENTENCEPIECE) * 2:
            tokenizer = tiny_tokenizer(family)
            for content in ("[x]", "[x]]", "xy", "x y", "ye\u0301", "\u0301x", "x\n"):
                flags = ("lstrip", "rstrip", "single_word", "normalized", "special")
                tokenizer.add_tokens([AddedToken(content, **{flag: draw.random() < 0.4 for flag in flags})])
            with self.subTest(family, added=tokenizer.get_added_tokens_decoder()):
                self.compare(tokenizer, decode=False)

    def test_metaspace(self) -> None:
        for scheme in ("never", "first", "always"):
            for split in (False, True):
                tokenizer = tiny_tokenizer("mistral")
                tokenizer.add_tokens([AddedToken("xy", normalized=True)])
                tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
                tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
                with self.subTest(scheme, split=split):
                    self.compare(tokenizer)

    def test_split_behaviors(self) -> None:
        for behavior in ("isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"):
            for invert in (False, True):
                with self.subTest(behavior, invert=invert):
                    tokenizer = tiny_tokenizer("gemma3")
                    tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", behavior, invert)
                    self.compare(tokenizer)
                    tokenizer = tiny_tokenizer("gpt2")
                    split = pre_tokenizers.Split(Regex(r"\s|(?<=a)b*|\p{Lu}+"), behavior, invert)
                    tokenizer.pre_tokenizer = byte_level_after(split)
                    self.compare(tokenizer, cuts=False, decode=False)

    def test_a_prefix_space_before_gpt2s_pattern(self) -> None:
        tokenizer = tiny_tokenizer("gpt2")
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        self.compare(tokenizer)

    def test_unknown_characters(self) -> None:
        for options in ({"fuse_unk": True}, {"fuse_unk": False}, {"unk_token": None}):
            with self.subTest(**options):
                self.compare(tiny_tokenizer("llama2", byte_fallback=False, **options), decode=False)
                self.compare(tiny_tokenizer("llama2", missing="<0xF0>", **options))
                self.compare(tiny_tokenizer("gpt2", missing="ã", **({"unk_token": "<unk>"} | options)), decode=False)
        self.compare(tiny_tokenizer("mistral", ignore_merges=True), cuts=False)

    def test_nfc_and_character_classes_over_all_of_unicode(self) -> None:
        tokenizer = tiny_tokenizer("tekken")
        tokenizer.normalizer = normalizers.NFC()
        used = [character for character in CHARACTERS[:0x1F000] if unicodedata.name(character, "")[:3] != "CJK"]
        cases = [f"a\u0345{c}\u0334 A{c}a 1{c}{unicodedata.normalize('NFD', c)}가{c}" for c in used]
        texts = ["".join(cases[start : start + 100]) for start in range(0, len(cases), 100)]
        (self.folder / "all.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        self.assert_shard(tokenizer, "all.jsonl", texts)

    def assert_shard(
        self, tokenizer: Any, name: str, documents: list[str], ending: tuple[str, ...] = ("</s>",)
    ) -> None:
        self.run_program(TOKENS, "shard", self.saved(tokenizer), name, "shard.bin")
        found = array.array("H", (self.folder / "shard.bin").read_bytes()[128:])
        start = 0
        for document, encoding in zip(documents, tokenizer.encode_batch_fast(documents), strict=True):
            expected = array.array("H", encoding.ids + [tokenizer.token_to_id(token) for token in ending])
            self.assertTrue(found[start : start + len(expected)] == expected, ascii(document[:2000]))
            start += len(expected)
        self.assertEqual(start, len(found))

    def test_each_document_of_a_corpus_gets_its_special_tokens_once(self) -> None:
        documents = ["a", "", "".join(random_texts(3, 3000, ["<s>"])), " b"]
        (self.folder / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
        for family in ("llama2", "mistral", "gemma3", "llama3", "qwen"):
            with self.subTest(family):
                self.assert_shard(tiny_tokenizer(family), "a.jsonl", documents)
        tokenizer = tiny_tokenizer("llama2")
        special = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=special)
        self.assert_shard(tokenizer, "a.jsonl", documents, ending=())

    def test_truncation_and_padding_are_ignored_as_in_transformers(self) -> None:
        tokenizer = tiny_tokenizer("gpt2")
        wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="</s>")
        wrapped(PROSE, truncation=True, max_length=8, padding="max_length")
        path = self.saved(wrapped.backend_tokenizer)
        self.assertEqual(json.loads(path.read_text())["truncation"]["max_length"], 8)
        self.assertEqual(self.encoded(path, [PROSE[:500]])[0]["ids"], wrapped(PROSE[:500]).input_ids)
        self.compare_export(path, "llama", tokenizer)

    def test_exports_give_the_same_ids_in_transformers(self) -> None:
        for family, model_type, name in (
            ("gpt2", "gpt2", "GPT2Tokenizer"),
            ("smollm2", "llama", "GPT2Tokenizer"),
            ("llama2", "llama", "LlamaTokenizer"),
            ("llama3", "llama", "PreTrainedTokenizerFast"),
            ("mistral", "mistral", "LlamaTokenizer"),
            ("tekken", "mistral", "LlamaTokenizerFast"),
            ("qwen", "qwen2", "Qwen2Tokenizer"),
            ("qwen", "qwen3", "Qwen2Tokenizer"),
            ("gemma3", "gemma3_text", "GemmaTokenizer"),
        ):
            tokenizer = tiny_tokenizer(family)
            declared = {str(tokenizer.get_vocab_size()): {"content": "<extra>", "special": True, "normalized": False}}
            config = {"tokenizer_class": name, "chat_template": "hi", "added_tokens_decoder": declared}
            (self.folder / "tokenizer_config.json").write_text(json.dumps(config))
            with self.subTest(family, model_type=model_type):
                source = self.saved(tokenizer)
                tokenizer.add_special_tokens(["<extra>"])
                exported = self.compare_export(source, model_type, tokenizer)
                self.assertEqual((exported.eos_token, exported.chat_template), ("</s>", "hi"))


class Published(Comparison):
    texts = 1000

    def present(self, name: str) -> Path:
        if not (MODELS / name).exists():
            self.skipTest(f"needs {MODELS / name}, which scripts/test downloads")
        return MODELS / name

    def from_gguf(self, name: str, family: str) -> tuple[Any, list[str]]:
        """The tokenizer, checked against the ids that llama.cpp recorded from the published one, and those texts."""
        path = self.present(f"vocabularies/ggml-vocab-{name}.gguf")
        metadata, _ = read_gguf_metadata(str(path), ("tokenizer.ggml.tokens", "tokenizer.ggml.merges"))
        field = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        vocabulary = {token: number for number, token in enumerate(field["tokens"])}
        if "merges" in field:
            merges = [tuple(merge.split(" ")) for merge in field["merges"]]
        else:
            merges = generate_merges(vocabulary, dict(zip(field["tokens"], field["scores"], strict=True)))
        fallback = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"} if family in SENTENCEPIECE else {}
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, **fallback))
        unknown, control, user_defined = 2, 3, 4
        tokenizer.add_tokens(
            [
                AddedToken(token, special=kind != user_defined, normalized=False)
                for token, kind in zip(field["tokens"], field["token_type"], strict=True)
                if kind in (unknown, control, user_defined)
            ]
        )
        apply_rules(tokenizer, family, field["tokens"][field["bos_token_id"]])
        separator = "\n__ggml_vocab_test__\n"
        texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(separator).split(separator)
        if family != "mistral":
            recorded = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
            self.assertEqual([tokenizer.encode(text, add_special_tokens=False).ids for text in texts], recorded)
        return tokenizer, [*texts, PROSE]

    def test_llama_2(self) -> None:
        self.compare(*self.from_gguf("llama-spm", "llama2"))

    def test_llama_2s_vocabulary_with_mistrals_rules(self) -> None:
        self.compare(*self.from_gguf("llama-spm", "mistral"))

    def test_llama_3(self) -> None:
        self.compare(*self.from_gguf("llama-bpe", "llama3"))

    def test_qwen_2(self) -> None:
        self.compare(*self.from_gguf("qwen2", "qwen"))

    def test_gemma_4s_vocabulary_with_gemma_3s_added_tokens_for_white_space(self) -> None:
        tokenizer, texts = self.from_gguf("gemma-4", "gemma3")
        runs = [character * length for character in "\n\t▁" for length in range(1, 32)]
        tokenizer.add_tokens([AddedToken(run, normalized=False) for run in runs if run != "▁"])
        self.compare(tokenizer, texts)

    def test_gpt2(self) -> None:
        self.compare(Tokenizer.from_file(str(self.present("gpt2/tokenizer.json"))), [PROSE])

    def test_smollm2_keeps_its_digits_rule_in_an_export(self) -> None:
        path = self.present("SmolLM2-135M-Instruct/tokenizer_config.json").with_name("tokenizer.json")
        tokenizer = Tokenizer.from_file(str(path))
        self.compare(tokenizer, [PROSE], decode=False)
        self.assertEqual(self.compare_export(path, "llama", tokenizer).eos_token, "<|im_end|>")
