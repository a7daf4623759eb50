"""The published chat templates that the trl package carries."""

# mypy: disable-error-code=import-not-found

import importlib.metadata
import json
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from chat_test import PROSE, SYSTEM, turns
from support import BUILD, InFolder

FOLDER = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))
USUAL = ("llama3", "llama3_1", "llama3_2", "qwen2_5", "qwen3", "gemma3", "mistral_7b_v0_3", "smollm2")
TRAINING_DAY = datetime(2024, 7, 26)
TOOL = {"name": "weather", "description": "Gives it.", "parameters": {"type": "object", "properties": {}}}
CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
THOUGHT = [m | {"reasoning_content": f"So {m['content'].lower()}"} for m in turns("Ask1", "Say1", "Ask2", "Say2")]
CONVERSATIONS: dict[str, dict[str, Any]] = {
    "plain": {"messages": turns("Ask1", "Say1")},
    "multi-turn": {"messages": turns("Ask1", "Say1", "Ask2", "Say2")},
    "system": {"messages": SYSTEM + turns("Ask1", "Say1", "Ask2", "Say2")},
    "reasoning": {"messages": [turns("Ask1")[0], THOUGHT[1], turns("Ask2")[0], THOUGHT[3]]},
    "tools": {
        "messages": [
            *turns("Ask1"),
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "content": "Ask2", "name": "weather", "tool_call_id": CALL["id"]},
            {"role": "assistant", "content": "Say2"},
        ],
        "tools": [{"type": "function", "function": TOOL}],
    },
}


class Published(InFolder):
    def tokenizer_for(self, template: str) -> Any:
        """Bytes, and the tags that end turns in some family."""
        tags = set(re.findall(r"<[|｜][^\s<>'\"]+[|｜]>|<(?:end_of_\w+|turn\|)>|<\w+\|>", template))  # noqa: RUF001
        bpe = tokenizers.ByteLevelBPETokenizer()
        bpe.train_from_iterator([PROSE[:9]], 256, special_tokens=["<s>", "</s>", *sorted(tags)], show_progress=False)
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=bpe._tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
        )

    def check(self, tokenizer: Any, row: dict[str, Any], lines: list[Any]) -> None:
        """Each learned stretch follows the prompt that transformers gives its turn, and holds all of that turn."""
        stretches = []
        for line in lines:
            end = 0
            for learned in line["learned"]:
                end = line["text"].index(learned, end) + len(learned)
                stretches.append((line["text"][: end - len(learned)], learned))
        answers = [i for i, message in enumerate(row["messages"]) if message["role"] == "assistant"]
        for turn, (context, learned) in zip(answers, stretches, strict=True):
            before, message = row["messages"][:turn], row["messages"][turn]
            prompt = tokenizer.apply_chat_template(before, row.get("tools"), add_generation_prompt=True, tokenize=False)
            for form in re.findall(r"strftime_now\(.(.*?).\)", tokenizer.chat_template):
                prompt = prompt.replace(datetime.now().strftime(form), TRAINING_DAY.strftime(form))
            if not re.search(r"{%-? *generation", tokenizer.chat_template):  # Else its tags decide.
                self.assertEqual(context, prompt)
            self.assertIn(before[-1]["content"], context)
            for text in (message["content"], message.get("reasoning_content", ""), "Oslo" * ("tool_calls" in message)):
                self.assertIn(text, learned)

    def test_each_is_learned_as_generation_would_write_it_or_keel_stops(self) -> None:
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, vocab_size=400))
        model.save_pretrained(self.folder / "model")
        self.tokenizer_for("").save_pretrained(self.folder / "model")
        self.keel("import model --out run --set data.sequence_length=8192")
        files = [file for file in sorted(FOLDER.glob("*.jinja")) if "training" not in file.stem]
        if "KEEL_ALL_TEMPLATES" not in os.environ:  # All take several minutes.
            files = [file for file in files if file.stem in (*USUAL, "deepseek_r1_distill", "mistral_nemo", "gptoss")]
        learned = set()
        for file in files:
            tokenizer = self.tokenizer_for(file.read_text())
            tokenizer.save_pretrained(self.folder / "own")
            pending = dict(CONVERSATIONS)
            while pending:
                (self.folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in pending.values()))
                line = "preview run --data a.jsonl --json --set data.tokenizer=own/tokenizer.json"
                result = self.run_program(BUILD / "keel", *line.split(), f"--set=data.chat_template={file}", code=None)
                if result.returncode == 0:
                    break
                cause = re.search(r"error: a.jsonl:(\d): .*(it loses|line \d+ of the template|end|stop)", result.stderr)
                assert cause, f"{file.name}: {result.stderr}"
                del pending[list(pending)[int(cause[1]) - 1]]
            lines = [json.loads(line) for line in result.stdout.splitlines()]
            for number, (kind, row) in enumerate(pending.items(), 1):
                with self.subTest(template=file.stem, kind=kind):
                    self.check(tokenizer, row, [line for line in lines if line["place"] == f"a.jsonl:{number}"])
                learned.add((file.stem, kind))
        print(f"{len(learned)} of {5 * len(files)} learned;", end=" ", file=sys.stderr)
        self.assertLessEqual({(name, kind) for name in USUAL for kind in ("plain", "multi-turn", "system")}, learned)
        self.assertLessEqual({("qwen3", "reasoning"), ("qwen3", "tools"), ("llama3_1", "tools")}, learned)
