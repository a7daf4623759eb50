"""Conversations, generate --chat and keel score against transformers."""

# mypy: disable-error-code=import-not-found

import array
import json
import os
import re
import shutil
import sys
from itertools import takewhile
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from support import BUILD, InFolder

PROSE = (Path(__file__).resolve().parents[2] / "LICENSE").read_text()
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# Each has the habits of some published templates. « and » mark what is to be learned: transformers gets them as
# generation tags, and keel must find those places without them.
TEMPLATES = {
    # Qwen3: only turns after the last question keep their reasoning, and the very last always has a block for it.
    "reasoning": """
{% set ns = namespace(question=0) %}
{% for m in messages if m.role == 'user' %}{% set ns.question = messages.index(m) %}{% endfor %}
{% if tools %}<|start|>system{{ '\\n' + tools | tojson(indent=1) }}<|end|>{% endif %}
{% for m in messages %}
  {% if m.role != 'assistant' %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|end|>\\n' }}{% continue %}{% endif %}
<|start|>assistant{{ '\\n' }}«
  {% if loop.index0 > ns.question and (loop.last or m.reasoning_content) %}<think>{{ m.reasoning_content }}</think>
  {% endif %}
{{ m.content }}{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|end|>»{{ '\\n' }}
{%- endfor %}
{% if add_generation_prompt %}<|start|>assistant{{ '\\n' }}{% endif %}""",
    # Llama 2 and Mistral: no header opens an answer, and the system prompt and the tools go with the last question.
    "instructions": """
{% set system = messages[0].content if messages[0].role == 'system' else '' %}
{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}
{% for m in messages if m.role != 'system' %}
  {% if m.role == 'user' %}{{ bos_token }}[ask] {{ system ~ tools | tojson if m == last }}{{ m.content | trim }} [/ask]
  {%- elif m.role == 'tool' %}[result]{{ m.content | tojson }}[/result]
  {%- elif m.tool_calls %}«[calls]{{ m.tool_calls | tojson }}{{ eos_token }}»
  {%- else %}« {{ m.content | trim }} {{ eos_token }}»{% endif %}
{% endfor %}""",
    # Llama 3 and Gemma 3: two line ends close a header, and each part of the content is trimmed.
    "parts": """
{{ bos_token }}{{ strftime_now('%%') }}
{% for m in messages %}
<|start|>{{ m.role + '\\n\\n' }}
  {%- set text %}
    {% if m.content is string %}{{ m.content | trim }}
    {%- else %}{% for part in m.content %}{{ part.text | trim }}{% endfor %}{% endif %}
  {% endset %}
  {% if m.role == 'assistant' %}«{{ text }}<|end|>»{% else %}{{ text }}<|end|>{% endif %}
{% endfor %}
{{ '<|start|>assistant\\n\\n' if add_generation_prompt }}""",
}
# Models that always reason: the prompt opens a block that earlier turns lack.
TEMPLATES["open reasoning"] = """
{% for m in messages %}<|start|>{{ m.role + '\\n' }}
  {%- if m.role == 'assistant' %}«{{ m.content }}<|end|>»{% else %}{{ m.content }}<|end|>{% endif %}
{% endfor %}
{{ '<|start|>assistant\\n<think>' if add_generation_prompt }}"""


def turns(*contents: Any) -> list[dict[str, Any]]:
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


def parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = [{"role": "system", "content": "Answer as a License would."}]
CALL = [{"function": {"name": "look_up", "arguments": {"word": "<Größe>", "depth": 2}}}]
TOOL_USE: list[dict[str, Any]] = [
    {"role": "user", "content": "Look it up.", "tool_calls": None},
    {"role": "assistant", "content": "", "reasoning_content": "I need the tool.", "tool_calls": CALL},
    {"role": "tool", "content": "It is 12."},
    {"role": "assistant", "content": "Twelve.", "reasoning_content": "That will do."},
]
ROWS: list[dict[str, Any]] = [
    {"messages": turns("What is the Work?", "the Work")},
    {"messages": SYSTEM + turns("Größe? 🦊", " 12 m²\n", "the same", "the same", "And then?")},
    {"messages": turns("Spell <|end|> and </s>", "It is <|end|> or </s>, I think.", "assistant", "")},
    {"messages": turns(parts("One ", "two"), parts("\nThree ", " four"))},
    {"messages": SYSTEM + TOOL_USE + turns("Thanks", "Any time."), "tools": [{"name": "look_up"}]},
    {"messages": TOOL_USE},
]


def with_joined_parts(row: dict[str, Any]) -> dict[str, Any]:
    def joined(content: Any) -> Any:
        return content if isinstance(content, str) else "".join(part["text"] for part in content)

    return row | {"messages": [message | {"content": joined(message["content"])} for message in row["messages"]]}


def tagged(template: str) -> str:
    return template.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")


class WithModel(InFolder):
    model: Any
    tokenizer: Any

    def write_lines(self, name: str, rows: list[dict[str, Any]]) -> None:
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def logprobs(self, ids: list[int]) -> Any:
        """Of each token but the first."""
        with torch.no_grad():
            logits = self.model(torch.tensor([ids[:-1]])).logits[0]
        return logits.log_softmax(1)[range(len(ids) - 1), ids[1:]]

    def assert_same_training_data(self, rows: list[dict[str, Any]], reference: Any, expected_rows: Any = None) -> None:
        """The ids and masks in keel's cache, and the loss of its packed rows, against each conversation alone."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        self.write_lines("chat.jsonl", rows)
        line = "eval run --device cpu --json --data chat.jsonl --set data.sequence_length=512 --set data.literal=true"
        found = json.loads(self.keel(line).stdout)
        (entry,) = self.folder.glob("cache/tokens/*/*.bin")
        words = array.array("I", entry.read_bytes()).tolist()
        losses = []
        for row in expected_rows or rows:
            expected = self.tokenizer.apply_chat_template(
                row["messages"], row.get("tools"), chat_template=reference, return_assistant_tokens_mask=True
            )
            ids, mask = expected["input_ids"], expected["assistant_masks"]
            count = len(mask) - mask[::-1].index(1)
            own, words = words[:count], words[count:]
            self.assertEqual([word // 2 for word in own], ids[:count], row)
            self.assertEqual([word % 2 for word in own], mask[:count], row)
            losses += (-self.logprobs(ids)[torch.tensor(mask[1:]).bool()]).tolist()
        self.assertEqual(found["tokens"], len(losses))
        self.assertAlmostEqual(found["loss"], sum(losses) / len(losses), delta=1e-4)

    def greedy_answer(self, messages: list[dict[str, Any]], count: int) -> str:
        inputs = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = self.model.generate(**inputs, max_new_tokens=count, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        return str(self.tokenizer.decode(ids[:-1] if ids[-1] == self.tokenizer.eos_token_id else ids))

    def assert_same_scores(self, rows: list[dict[str, Any]]) -> str:
        self.write_lines("questions.jsonl", rows)
        result = self.keel("score run questions.jsonl --device cpu")
        worst = 0.0
        for row, line in zip(rows, result.stdout.splitlines(), strict=True):
            texts = self.tokenizer([row["prompt"] + choice for choice in ["", *row["choices"]]]).input_ids
            known = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))))
            for ids, found in zip(texts[1:], json.loads(line)["logprobs"], strict=True):
                expected = self.logprobs(ids)[known - 1 :].sum().item()
                self.assertAlmostEqual(found, expected, delta=1e-3)
                worst = max(worst, abs(found - expected))
        print(f"largest error {worst:.1e}", end=" ", file=sys.stderr)
        return result.stderr


class Small(WithModel):
    def setUp(self) -> None:
        super().setUp()
        bpe = tokenizers.ByteLevelBPETokenizer()
        specials = ["<|endoftext|>", "<s>", "</s>", "<|start|>", "<|end|>"]
        bpe.train_from_iterator([PROSE, "\n\n" * 999], vocab_size=400, special_tokens=specials, show_progress=False)
        bpe.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=bpe._tokenizer, bos_token="<s>", eos_token="</s>"
        )
        torch.manual_seed(1)
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.LlamaConfig(**sizes, vocab_size=400, max_position_embeddings=512, initializer_range=0.2)
        self.model = transformers.LlamaForCausalLM(config).eval()
        self.model.save_pretrained(self.folder / "model")

    def import_with(self, template: Any, as_file: bool = True) -> None:
        self.tokenizer.chat_template = template
        self.tokenizer.save_pretrained(self.folder / "model")
        if not as_file:
            (self.folder / "model/chat_template.jinja").unlink()
            file = self.folder / "model/tokenizer_config.json"
            listed = [{"name": name, "template": text} for name, text in template.items()]
            file.write_text(json.dumps(json.loads(file.read_text()) | {"chat_template": listed}))
        self.keel("import model --out run --overwrite")

    def test_ids_masks_and_loss(self) -> None:
        for name, template in TEMPLATES.items():
            with self.subTest(name):
                self.import_with(re.sub("[«»]", "{# #}", template))
                expected = ROWS if name == "parts" else list(map(with_joined_parts, ROWS))
                self.assert_same_training_data(ROWS, tagged(template), expected)

    def previewed(self, rows: list[dict[str, Any]]) -> list[Any]:
        self.write_lines("chat.jsonl", rows)
        return [json.loads(line) for line in self.keel("preview run --data chat.jsonl --json").stdout.splitlines()]

    def test_each_turn_is_learned_after_the_prompt_that_generation_gives_it(self) -> None:
        thinking = [m | {"reasoning_content": f"Why {m['content']}?"} for m in turns("a", "b", "c", "d")]
        for name, messages, answers, sequences in (
            ("reasoning", thinking, ["<think>Why b?</think>\nb<|end|>", "<think>Why d?</think>\nd<|end|>"], 2),
            ("instructions", SYSTEM + turns("a", "b", "c", "d"), [" b </s>", " d </s>"], 2),
            ("open reasoning", turns("a", "b", "c", "d"), ["b<|end|>", "d<|end|>"], 2),
            ("parts", SYSTEM + turns("a", "b", "c", "d"), ["b<|end|>", "d<|end|>"], 1),
        ):
            with self.subTest(name):
                self.import_with(re.sub("[«»]", "{# #}", TEMPLATES[name]))
                found = self.previewed([{"messages": messages}])
                self.assertEqual([piece for line in found for piece in line["learned"]], answers)
                prompts = [messages[:-3], messages[:-1]][-sequences:]
                for line, prompt in zip(found, prompts, strict=True):
                    text = self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
                    self.assertEqual(line["text"], text + line["learned"][-1])

    def test_marks_and_variables_of_a_row_count(self) -> None:
        first, *rest = turns("a", "b", "c", "d")
        rows = [
            {"messages": [first, rest[0] | {"train": False}, *rest[1:]], "enable_thinking": False},
            {"prompt": "a", "completion": "bad", "label": False},
        ]
        for template in (tagged(TEMPLATES["parts"]), re.sub("[«»]", "{# #}", TEMPLATES["parts"])):
            self.import_with("{{ enable_thinking }}" + template)
            (line,) = self.previewed(rows)
            self.assertEqual(line["learned"], ["d<|end|>"])
            self.assertTrue(line["text"].startswith("False"))

    def test_a_message_that_the_template_loses_stops_keel(self) -> None:
        self.import_with(
            "{% for m in messages if m.role != 'developer' %}<|start|>"
            "{{ m.content.split('</think>')[-1] if m.content is string }}<|end|>{% endfor %}<|start|>"
        )
        question, answer = turns("a", "b")
        for messages, loss in (
            ([{"role": "developer", "content": "a"}, question, answer], "content of message 1 (developer)"),
            ([question, answer | {"content": "", "tool_calls": CALL}], "tool call 1 of message 2"),
            ([question, answer | {"content": "<think>c</think>b"}], "reasoning of message 2"),
            ([question, answer | {"reasoning_content": "c"}], "reasoning of message 2"),
            ([{"role": "tool", "content": {"temp": 21}}, question, answer], "content of message 1 (tool)"),
        ):
            self.write_lines("chat.jsonl", [{"messages": messages}])
            self.assertIn(f"it loses the {loss}", self.keel("preview run --data chat.jsonl", code=2).stderr)

    def test_tune_takes_a_name_from_the_hub_and_writes_an_ordinary_run(self) -> None:
        self.import_with(re.sub("[«»]", "{# #}", TEMPLATES["parts"]))
        repository = self.folder / "hub/models--me--tiny"
        shutil.move(self.folder / "model", repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)
        rows = [{"instruction": f"Say {i}", "output": "the Work"} for i in range(60)]
        (self.folder / "a.json").write_text(json.dumps([{"instruction": PROSE[:500], "output": "the Work"}, *rows]))
        hub = ["env", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE=hub", f"PATH={Path(sys.executable).parent}"]

        def tune(line: str, code: int = 0) -> Any:
            return self.run_program(*hub, BUILD / "keel", "tune", *line.split(), "--device", "cpu", code=code)

        result = tune("me/tiny a.json --out mine")
        self.assertNotIn("warning", result.stderr)
        self.assertRegex(result.stderr, r"(?s)examples with \d+ tokens to learn.*⟦the Work<\|end\|>⟧")
        self.assertRegex(result.stdout, r"(?s)LoRA of rank 16.*3 epochs.*Prompt: .*Say 59.*Before: .*After: ")
        before, after = map(float, re.findall(r"loss: (\S+) before, and (\S+) after", result.stdout)[0])
        self.assertLess(after, before)
        self.assertEqual(json.loads((self.folder / "mine/metrics.jsonl").read_text().splitlines()[-2])["epoch"], 3)
        self.assertFalse(list(self.folder.glob(".*")))

        self.assertNotIn("warning", tune("me/tiny a.json --out mine --resume --set train.epochs=3").stderr)
        self.assertIn("3.00 epochs", self.keel("train mine/config.yaml --out mine --resume --device cpu").stderr)
        self.assertIn("2 steps", tune("mine a.json --out more --set train.steps=2").stderr)
        self.keel("export more --out exported")
        self.assertIn("its cache lacks it", tune("me/other a.json --out x", code=2).stderr)
        self.assertIn("there is no folder hub/typo;", tune("hub/typo a.json --out x", code=2).stderr)

    def test_generation_ends_with_the_token_that_completes_a_stop_text(self) -> None:
        self.import_with(None)
        line = "generate run --device cpu --temperature 0 --max-tokens 30 --prompt ~"
        whole = self.keel(line).stdout
        stop = re.findall(r"[a-z]{3}", whole)[1]
        cut = self.keel(line, "--stop", "nowhere", "--stop", stop).stdout.removesuffix("\n")
        self.assertTrue(whole.startswith(cut) and stop in cut)
        self.assertLess(len(cut), min(whole.index(stop) + 16, len(whole) - 1))

    def test_generation_tags_decide_in_a_list_of_templates(self) -> None:
        with_header = "{% for m in messages %}«{{ m.role + m.content }}<|end|>» {% endfor %}"
        self.import_with({"default": tagged(with_header), "tool_use": tagged(TEMPLATES["reasoning"])}, as_file=False)
        self.assert_same_training_data(ROWS[:2] + ROWS[4:5], None)

    def test_a_given_template_and_its_end_token_reach_the_export(self) -> None:
        self.import_with(None)
        (self.folder / "mine.jinja").write_text(tagged(TEMPLATES["parts"]))
        self.write_lines("chat.jsonl", ROWS[:4])
        data = "--set data.path=chat.jsonl --set data.chat_template=mine.jinja"
        self.keel(f"train run/config.yaml --device cpu --out tuned --set train.steps=1 {data}")
        self.keel("export tuned --out out")
        exported = transformers.AutoTokenizer.from_pretrained(self.folder / "out")
        self.assertEqual(exported.chat_template, tagged(TEMPLATES["parts"]))
        self.assertEqual(transformers.GenerationConfig.from_pretrained(self.folder / "out").eos_token_id, [2, 4])

    def test_a_bundle_replays_with_the_tokenizers_own_template(self) -> None:
        self.import_with({"default": tagged(TEMPLATES["parts"])}, as_file=False)
        self.write_lines("chat.jsonl", ROWS[:4])
        failing = "--set data.path=chat.jsonl --set data.sequence_length=128 --inject nan-weight@3"
        self.keel(f"train run/config.yaml --device cpu --out tuned {failing}", code=3)
        (self.folder / "tuned/crashes/step-3/batch.safetensors").unlink()
        self.assertIn("reads the run's data", self.keel("replay tuned/crashes/step-3").stderr)

    def test_scores_count_the_first_token_of_the_tokenizer(self) -> None:
        self.import_with(None)
        rows = [{"prompt": PROSE[200 * i : 300 * i], "choices": ["e Work", " and the License"]} for i in range(9)]
        self.assert_same_scores(rows)

    def test_neither_a_spelled_bos_nor_the_side_of_a_space_changes_a_score(self) -> None:
        self.import_with(None)
        forms = [("the", " "), ("<s>the", " "), ("the ", "")]
        rows = [{"prompt": prompt, "choices": [space + "License", space + "Work"]} for prompt, space in forms]
        self.write_lines("questions.jsonl", rows)
        lines = self.keel("score run questions.jsonl --device cpu").stdout.splitlines()
        scores = torch.tensor([json.loads(line)["logprobs"] for line in lines])
        torch.testing.assert_close(scores, scores[0].expand(3, -1))

    def test_another_tokenizer_keeps_the_models_template(self) -> None:
        for as_file in (True, False):
            template = tagged(TEMPLATES["instructions"])
            self.import_with(template if as_file else {"default": template}, as_file)
            shutil.copy(self.folder / "model/tokenizer.json", self.folder / "other.json")
            self.keel("import model --out run --overwrite --tokenizer other.json")
            self.assert_same_training_data(ROWS[:2], template)


class SmolLm(WithModel):
    def test_training_data_answers_and_scores(self) -> None:
        source = Path(os.environ["KEEL_MODELS"]) / "SmolLM2-135M-Instruct"
        if not (source / "model.safetensors").exists():
            self.skipTest(f"needs {source}, which scripts/test downloads")
        self.model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        # AutoTokenizer would take GPT-2's class, which drops the rule for digits in tokenizer.json.
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
        self.keel("import --out run", source)

        body = "+ message['content'] + '<|im_end|>' + '\n'}}"
        marked = "}}{% set text = message.content + '<|im_end|>' %}"
        marked += "{% if message.role == 'assistant' %}«{{ text }}»{% else %}{{ text }}{% endif %}{{ '\\n' }}"
        self.assertIn(body, self.tokenizer.chat_template)
        self.assert_same_training_data(ROWS[:3], tagged(self.tokenizer.chat_template.replace(body, marked)))

        chats = [turns("What is the capital of France?"), SYSTEM + turns("Hi", "Hello.", "What is 2 + 2?")]
        self.write_lines("prompts.jsonl", [{"messages": messages} for messages in chats])
        lines = self.keel("generate run --device cpu --chat --temperature 0 --max-tokens 12 --prompts prompts.jsonl")
        answers = [json.loads(line)["completion"] for line in lines.stdout.splitlines()]
        self.assertEqual(answers, [self.greedy_answer(messages, 12) for messages in chats])
        self.assertEqual(answers[0], "The capital of France is Paris.")

        questions = [
            {"prompt": "The capital of France is", "choices": [" Rome", " Paris", " a kind of cheese"], "label": 1},
            {"prompt": "Water is made of hydro", "choices": ["gen and oxygen", "foil and sand"], "label": 0},
        ]
        self.assertIn("accuracy 1.0000 (2 of 2", self.assert_same_scores(questions))
        spaced = {"prompt": "London is the capital of the ", "choices": ["United Kingdom", "Soviet Union"]}
        self.write_lines("questions.jsonl", [spaced])
        found = json.loads(self.keel("score run questions.jsonl --device cpu").stdout)["logprobs"]
        torch.testing.assert_close(found, [-2.029, -9.841], rtol=0, atol=1e-3)
