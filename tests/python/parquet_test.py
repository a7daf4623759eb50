"""Parquet files that pyarrow writes, as corpora."""

# mypy: disable-error-code=import-not-found

import importlib
import json
import os
import random
import shutil
import sys
from pathlib import Path
from typing import Any

from support import BUILD, InFolder

ARROW = Path(os.environ["KEEL_ARROW_DIR"])
TOKENS = BUILD / "tests/keel_tokens"
TEXTS = [f"Größe {row % 70}\r\n" * (row % 7) for row in range(500)] + ["語" * 100_000]


class Parquet(InFolder):
    def setUp(self) -> None:
        super().setUp()
        if not ARROW.is_dir():
            self.skipTest("needs a build with Apache Arrow, which scripts/setup downloads")
        sys.path.append(str(ARROW.parent))
        self.arrow: Any = importlib.import_module("pyarrow")
        self.parquet: Any = importlib.import_module("pyarrow.parquet")

    def write(self, name: str, columns: dict[str, Any], **options: Any) -> Path:
        self.parquet.write_table(self.arrow.table(columns), self.folder / name, **options)
        return self.folder / name

    def write_lines(self, name: str, texts: list[str]) -> None:
        (self.folder / name).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))

    def shard(self, name: str) -> bytes:
        self.run_program(TOKENS, "shard", "bytes", name, "shard.bin")
        return (self.folder / "shard.bin").read_bytes()

    def refusal(self, name: str) -> str:
        return self.run_program(TOKENS, "shard", "bytes", name, "shard.bin", code=2).stderr

    def test_every_layout_gives_the_tokens_of_json_lines(self) -> None:
        self.write_lines("a.jsonl", TEXTS)
        expected = self.shard("a.jsonl")
        arrow = self.arrow
        kinds = [arrow.string(), arrow.large_string(), arrow.string_view(), arrow.binary()]
        columns = [arrow.array(TEXTS, kind) for kind in kinds] + [arrow.array(TEXTS).dictionary_encode()]
        for column in columns:
            for compression in ("snappy", "zstd", "gzip", "none"):
                others = {"meta": [{"url": None, "score": 1.5}] * len(TEXTS), "date": [None] * len(TEXTS)}
                options = {"row_group_size": 90, "compression": compression, "use_dictionary": compression != "zstd"}
                self.write("no-extension", others | {"text": column}, **options)
                self.assertTrue(self.shard("no-extension") == expected, (column.type, compression))

    def test_conversations_are_those_of_json_lines(self) -> None:
        answer = {"from": "gpt", "value": "So."}
        rows = [{"conversations": [{"from": "human", "value": f"ö{i}"}, answer], "label": i != 3} for i in range(70)]
        (self.folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.write("a.parquet", {key: [row[key] for row in rows] for key in rows[0]} | {"image": [b"\xff"] * 70})
        (self.folder / "t.jinja").write_text("{% for m in messages %}{{ m.role + m.content + eos_token }}{% endfor %}")
        self.keel("train lm-tiny --device cpu --out run --set train.steps=1 --set data.chat_template=t.jinja")
        lines, table = (self.keel(f"preview run --json --data a.{kind}").stdout for kind in ("jsonl", "parquet"))
        self.assertEqual(lines.count("So."), 2 * 69)
        self.assertEqual(table.replace("a.parquet, row ", "a.jsonl:"), lines)

    def test_it_serves_wherever_text_does(self) -> None:
        for folder in ("parquet", "lines"):
            (self.folder / folder).mkdir()
        for number, texts in enumerate((TEXTS[:200], TEXTS[200:400])):
            self.write(f"parquet/{number}.parquet", {"text": texts})
            self.write_lines(f"lines/{number}.jsonl", texts)
        self.write("held-out.parquet", {"text": TEXTS[400:500]})
        self.write_lines("held-out.jsonl", TEXTS[400:500])
        losses = []
        for folder, held_out in (("parquet", "held-out.parquet"), ("lines", "held-out.jsonl")):
            data = f"--set data.path={folder} --set data.validation_path={held_out}"
            self.keel(f"train lm-tiny --device cpu --set train.steps=2 {data} --out {folder}-run")
            result = self.keel(f"eval {folder}-run --device cpu --json --data {held_out}")
            losses.append(json.loads(result.stdout)["loss"])
        self.assertEqual(losses[0], losses[1])
        self.write("body.parquet", {"body": TEXTS[:400]})
        self.keel("tokenize body.parquet --text-field body --out body.bin")
        self.assertTrue((self.folder / "body.bin").read_bytes() == self.shard("lines"))

    def test_a_bad_column_or_row_is_named(self) -> None:
        good = [b"fine"] * 200
        cases: list[tuple[dict[str, Any], str]] = [
            ({"id": [1], "body": ["a"]}, 'a.parquet: there is no column "text" among {id, body}'),
            ({"text": [1]}, 'a.parquet: the column "text" must hold strings, but holds int64'),
            ({"text": [*good, None]}, 'a.parquet, row 201: the column "text" must be a string, but is null'),
            ({"text": [*good, b"ab\xff"]}, 'a.parquet, row 201: the column "text" is not UTF-8 at byte 3'),
            ({"text": [*good, b"a\0"]}, 'a.parquet, row 201: the column "text" has a NUL'),
            ({"text": self.arrow.array([], self.arrow.string())}, "there is no text in a.parquet"),
        ]
        for columns, message in cases:
            self.write("a.parquet", columns, row_group_size=70)
            self.assertIn(message, self.refusal("a.parquet"))

    def test_a_damaged_file_is_refused(self) -> None:
        path = self.write("a.parquet", {"text": TEXTS[:500]}, row_group_size=128, write_page_checksum=True)
        intact, expected = path.read_bytes(), self.shard("a.parquet")
        third = self.parquet.read_metadata(path).row_group(2).column(0).dictionary_page_offset + 40
        for damaged, message in (
            (intact[:-9], "a.parquet is not a whole Parquet file"),
            (b"", "a.parquet is not a whole Parquet file"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (intact[:third] + b"????" + intact[third + 4 :], "a.parquet: rows 257 to 320 cannot be read"),
        ):
            path.write_bytes(damaged)
            self.assertIn(message, self.refusal("a.parquet"))
        draw = random.Random(0)
        for _ in range(60):
            at = draw.randrange(4, len(intact))
            path.write_bytes(intact[:at] + bytes([intact[at] ^ 1 << draw.randrange(8)]) + intact[at + 1 :])
            result = self.run_program("sh", "-c", '"$0" shard bytes a.parquet shard.bin; echo $?', TOKENS)
            if result.stdout == "0\n":
                self.assertTrue((self.folder / "shard.bin").read_bytes() == expected, at)
            else:
                self.assertEqual((result.stdout, result.stderr[:9]), ("2\n", "a.parquet"), result.stderr)

    def test_a_nested_column_is_read_as_json(self) -> None:
        turn = {"role": "user", "content": 'Grüß "dich"\n', "weight": 0.1, "count": -3, "last": True}
        rows = [[turn, dict.fromkeys(turn)], [], None] * 50
        self.write("a.parquet", {"id": [{"a": 1, "b": 2}] * 150, "messages": rows}, row_group_size=40)
        lines = self.run_program(TOKENS, "column", "a.parquet", "messages").stdout.splitlines()
        self.assertEqual([json.loads(line) for line in lines], rows)
        self.write("a.parquet", {"score": [1.0, float("nan")]})
        self.assertIn("row 2", self.run_program(TOKENS, "column", "a.parquet", "score", code=2).stderr)

    def test_only_parquet_needs_arrow(self) -> None:
        self.assertNotIn("libarrow", self.run_program("ldd", BUILD / "keel").stdout)
        self.write("a.parquet", {"text": ["a"]})
        self.write_lines("a.jsonl", ["a"])
        for folder in ("bin", "lib"):
            (self.folder / folder).mkdir()
        program = shutil.copy(TOKENS, self.folder / "bin")
        command = (program, "shard", "bytes", "a.parquet", "shard.bin")
        self.assertIn("built without Apache Arrow", self.run_program(*command, code=2).stderr)
        module = (BUILD / "lib/libkeel_parquet.so").read_bytes()
        (self.folder / "lib/libkeel_parquet.so").write_bytes(module.replace(b"libparquet.so", b"libmissing.so"))
        self.assertIn("cannot be loaded (libmissing.so", self.run_program(*command, code=2).stderr)
        self.run_program(program, "shard", "bytes", "a.jsonl", "shard.bin")
