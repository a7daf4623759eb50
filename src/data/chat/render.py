"""Renders chat templates with Jinja2, in the sandbox and with the helpers that transformers gives them.

keel runs this as a child process. Standard input is a socket, on which each line of JSON gets one line back:
{"result": ...} or {"error": "..."}. The first line holds the templates. jinja_process.hpp is the other end.
"""

# mypy: disable-error-code="import-not-found, misc"

from __future__ import annotations

import json
import os
import re
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox

if tuple(map(int, jinja2.__version__.split(".")[:3])) < (3, 1, 6):
    sys.exit(f"Jinja2 {jinja2.__version__} is too old, since templates can leave its sandbox")

Conversation = dict[str, Any]  # messages, and perhaps tools and documents
Message = dict[str, Any]
Span = tuple[int, int]

MEMORY_BYTES = 4 << 30
WORD = "zq7xk"  # It is added to a text, to see whether that is rendered. No filter would escape it.
REASONING = ("reasoning_content", "thinking", "reasoning")
MARK = "\ue000"  # Of a private use area. It stands for a message's content, to show where that goes.


class Generation(jinja2.ext.Extension):
    """{% generation %}, with which a template marks the text to learn."""

    tags = {"generation"}  # noqa: RUF012
    written = 0
    blocks: list[tuple[int, str]]

    def parse(self, parser: Any) -> Any:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("note"), [], [], body, lineno=line)

    def note(self, caller: Any) -> str:
        text: str = caller()
        self.blocks.append((self.written, text))
        return text


class Namespace(jinja2.utils.Namespace):
    """Without private names, through which a template would reach Python's own hooks."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.sandbox.SecurityError(f"a namespace may not have the name {name}")
        super().__setitem__(name, value)


def fail(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def shared_start(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 - characters are what is meant


def shared_end(one: str, other: str) -> int:
    return shared_start(one[::-1], other[::-1])


def is_parts(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content)


def blanked(value: Any, word: str) -> Any:
    """With other characters, as many, wherever a string has `word`."""
    if isinstance(value, dict):
        return {key: blanked(item, word) for key, item in value.items()}
    if isinstance(value, list):
        return [blanked(item, word) for item in value]
    return value.replace(word, "_" * len(word)) if isinstance(value, str) else value


def up_to(conversation: Conversation, turn: int) -> Conversation:
    return conversation | {"messages": conversation["messages"][:turn]}


def marked(conversation: Conversation, turn: int) -> Conversation:
    messages = list(conversation["messages"])
    messages[turn] = messages[turn] | {"content": MARK}
    return conversation | {"messages": messages}


def learned_turns(conversation: Conversation) -> list[int]:
    return [i for i, m in enumerate(conversation["messages"]) if m["role"] == "assistant" and m.get("weight") != 0]


def texts_of(message: Message, with_reasoning: bool) -> Iterator[tuple[str, str, Message]]:
    """What must be rendered of a message: each text's name, the text, and the fields with WORD added to it."""
    content = message.get("content", "")
    if isinstance(content, str):
        thought, tag, answer = content.rpartition("</think>") if message["role"] == "assistant" else ("", "", content)
        if with_reasoning:
            yield "reasoning", thought.replace("<think>", ""), {"content": thought + WORD + tag + answer}
        yield "content", answer, {"content": content + WORD}
    elif is_parts(content):
        for i, part in enumerate(content):
            changed = [*content[:i], part | {"text": part["text"] + WORD}, *content[i + 1 :]]
            yield f"part {i + 1}", part["text"], {"content": changed}
    else:
        yield "content", to_json(content), {"content": {WORD: content}}
    thoughts = {name: message[name] + WORD for name in REASONING if isinstance(message.get(name), str)}
    if with_reasoning and thoughts:
        yield "reasoning", next(iter(thoughts.values())).removesuffix(WORD), thoughts
    calls = message.get("tool_calls", [])
    for i, call in enumerate(calls):
        function = call.get("function", call)
        renamed = function | {"name": function["name"] + WORD}
        own = call | {"function": renamed} if "function" in call else renamed
        yield f"tool call {i + 1}", "?", {"tool_calls": [*calls[:i], own, *calls[i + 1 :]]}


def require_kept(conversation: Conversation, first: int, render: Callable[[Conversation], str], text: str) -> None:
    """That `text`, which `render` gives, has the messages from `first` on, and the reasoning of learned turns."""
    messages, learned = conversation["messages"], set(learned_turns(conversation))
    for i in range(first, len(messages)):
        for name, own, fields in texts_of(messages[i], i in learned):
            if not own.strip() or (len(own.strip()) > 20 and own.strip() in text):  # A short one may be chance.
                continue
            changed = [*messages[:i], messages[i] | fields, *messages[i + 1 :]]
            if WORD not in render(conversation | {"messages": changed}):
                remedy = "Change the data, or name another template in data.chat_template"
                fail(f"it loses the {name} of message {i + 1} ({messages[i]['role']}). {remedy}")


class Renderer:
    def __init__(self, templates: dict[str, str], variables: dict[str, str], date: str, seconds: float) -> None:
        self.variables = {"tools": None, "documents": None, **variables}
        self.seconds = seconds
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
        )
        now = datetime.fromisoformat(date) if date else datetime.now()
        environment.filters["tojson"] = to_json
        environment.globals.update(
            raise_exception=fail,
            strftime_now=lambda format: now.strftime(format),
            namespace=Namespace,
            dict=lambda *args, **kwargs: dict(*args, **kwargs),
        )
        self.generation = environment.extensions[Generation.identifier]
        self.restart_timer()
        self.templates = {name: environment.from_string(source) for name, source in templates.items()}
        self.takes_parts = self.renders_parts_as_text()

    def restart_timer(self) -> None:
        """The signal ends this process, wherever it is. It counts processor time, which a busy machine leaves alone."""
        signal.setitimer(signal.ITIMER_PROF, self.seconds)

    def render(self, conversation: Conversation, prompt: bool = False) -> str:
        name = "tool_use" if "tools" in conversation and "tool_use" in self.templates else "default"
        self.restart_timer()
        self.generation.written, self.generation.blocks = 0, []
        pieces = []
        variables = self.variables | conversation.get("keel_template_variables", {}) | conversation
        for piece in self.templates[name].generate(variables, add_generation_prompt=prompt):
            pieces.append(piece)
            self.generation.written += len(piece)
        return "".join(pieces)

    def renders_parts_as_text(self) -> bool:
        """Most templates fail on content that is a list of parts, or print it as Python would."""

        def exchange(content: Any) -> str:
            return self.render({"messages": [{"role": role, "content": content} for role in ("user", "assistant")]})

        try:
            return exchange([{"type": "text", "text": MARK}]) == exchange(MARK)
        except Exception:
            return False

    def prepared(self, conversation: Conversation) -> Conversation:
        for message in conversation["messages"]:
            if is_parts(message.get("content")) and (message["role"] == "tool" or not self.takes_parts):
                message["content"] = "".join(part["text"] for part in message["content"])
            for name in ("thinking", "reasoning"):
                if name in message:
                    message.setdefault("reasoning_content", message[name])
        return conversation

    def prompt(self, conversation: Conversation) -> str:
        return self.render(conversation, prompt=True)

    def after_answer(self, conversation: Conversation) -> str:
        """What follows the content of an answer to the conversation."""
        answered = [*conversation["messages"], {"role": "assistant", "content": MARK}]
        _, found, rest = self.render(conversation | {"messages": answered}).rpartition(MARK)
        return rest if found else ""

    def answer_start(self, conversation: Conversation, turn: int, text: str) -> int:
        """Where in the conversation's `text` a model would start to write this turn."""
        opens = all(message["role"] == "system" for message in conversation["messages"][:turn])
        prompt = "" if opens else self.prompt(up_to(conversation, turn))
        if not opens and text.startswith(prompt):
            return len(prompt)
        # A template may write earlier turns otherwise once later ones follow: Qwen3 drops their reasoning, and Mistral
        # moves the system prompt. So the prompt and the text are aligned at the end of the message before.
        anchor = turn if opens else turn - 1
        changed = marked(conversation, anchor)
        changed_text = self.render(changed)
        if changed_text == text:
            fail(f"it leaves out the content of message {anchor + 1}, so the assistant's turn cannot be found")
        if opens:
            return shared_start(text, changed_text)
        in_text = len(text) - shared_end(text, changed_text)
        in_prompt = len(prompt) - shared_end(prompt, self.prompt(up_to(changed, turn)))
        shared = text[in_text : in_text + shared_start(text[in_text:], prompt[in_prompt:])]
        # A prompt may end with <think> where the text has another tag, whose first characters are no part of it.
        return in_text + len(re.sub(r"<[^\s<>]*\Z", "", shared))

    def pieces(self, conversation: Conversation, end_token: str, turns: list[int]) -> list[str]:
        """The conversation's text, in pieces that are in turn context and one of the `turns`."""
        text = self.render(conversation)
        blocks = self.generation.blocks
        if not all(text.startswith(block, start) for start, block in blocks):
            fail("a generation tag lies inside a macro, a filter or an assignment, so its text cannot be found")
        spans: list[Span] = [(start, start + len(block)) for start, block in blocks]
        answers = [turn for turn, message in enumerate(conversation["messages"]) if message["role"] == "assistant"]
        if spans and turns != answers:
            if len(spans) != len(answers):
                fail("its generation tags are not one for each turn, so no turn can be left unlearned")
            spans = [spans[answers.index(turn)] for turn in turns]
        if not blocks:
            spans = [(start, start) for start in (self.answer_start(conversation, turn, text) for turn in turns)]

        # An end token that a message spells out does not end its turn.
        without = blanked(conversation, end_token)
        frame = text if without == conversation else self.render(without)
        if len(frame) != len(text):
            fail(f"a message spells out {end_token!r}, and so the end of the turn cannot be found; remove it")
        cuts = [0]
        for start, stop in spans:
            end = frame.find(end_token, start)
            if end < 0 or (start < cuts[-1] and not blocks):
                fail(f"it does not end each of the assistant's turns with {end_token!r}")
            cuts += [max(start, cuts[-1]), max(stop, end + len(end_token), cuts[-1])]
        return [text[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(text)])]  # noqa: B905

    def as_rendered(self, conversation: Conversation, end_token: str) -> list[list[str]]:
        turns = learned_turns(conversation)
        return [self.pieces(conversation, end_token, turns)] if turns else []

    def as_generated(self, conversation: Conversation, end_token: str) -> list[list[str]]:
        """Sequences of pieces, in which each turn follows the prompt that generation would give it."""
        turns = learned_turns(conversation)
        if not turns:
            return []
        conversation = up_to(conversation, turns[-1] + 1)
        text = self.render(conversation)
        if self.generation.blocks:  # The tags decide.
            require_kept(conversation, 0, self.render, text)
            return self.as_rendered(conversation, end_token)

        def last_turn(own: Conversation) -> list[str]:
            return self.pieces(own, end_token, [len(own["messages"]) - 1])

        sequences: list[list[str]] = []
        for earlier, turn in zip([-1, *turns], turns):  # noqa: B905
            before, through = up_to(conversation, turn), up_to(conversation, turn + 1)
            context, answer, _ = last_turn(through)
            require_kept(through, turn, lambda changed: last_turn(changed)[1], answer)
            if any(message["role"] != "system" for message in before["messages"]):
                context = self.prompt(before)
                require_kept(before, earlier + 1, self.prompt, context)
            if sequences and context.startswith(so_far := "".join(sequences[-1])):
                sequences[-1] += [context[len(so_far) :], answer]
            else:
                sequences.append([context, answer])
        return sequences


def describe(error: Exception) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
    line = error.lineno if isinstance(error, jinja2.TemplateSyntaxError) else lines[-1] if lines else None
    reason = error.message if isinstance(error, jinja2.TemplateError) else f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        reason = f"it takes more than {MEMORY_BYTES >> 30} GiB of memory"
    return f"{reason} (line {line} of the template)" if line else f"{reason}"


def serve() -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if not 0 <= soft < MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, hard))
    renderer = None
    with os.fdopen(os.dup(0), "wb") as replies:
        for line in sys.stdin.buffer:
            try:
                request, result = json.loads(line), None
                if renderer is None:
                    renderer = Renderer(**request)
                else:
                    conversation = renderer.prepared(request["conversation"])
                    result = getattr(renderer, request["method"])(conversation, *request["arguments"])
                reply = to_json({"result": result}).encode()
            except Exception as error:
                reply = to_json({"error": describe(error)}).encode(errors="replace")
            replies.write(reply + b"\n")
            replies.flush()


serve()
