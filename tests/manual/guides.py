#!/usr/bin/env python3
"""usage: guides.py BUILD. Runs the commands of the README's guides on small inputs, and checks the manual's links.

A block marked `sh` must succeed. In one marked `console`, each command must print how the line after it begins.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures/release-0.1"
# The environment of scripts/test, which has gguf.
PACKAGES = subprocess.getoutput(f"bash -c 'source \"{ROOT}/scripts/setup\"; cache_folder'") + "/transformers"

# Training takes a few steps of a small model, and what needs a network or a cluster has a stand-in.
STAND_INS = """
set -euo pipefail
keel() {
  local key small=()
  case "$1 $2" in
  "train supercon") small=(train.batch_size=16 model.tc_predictor.{members=2,trees=5}) ;;
  "train lm-32k" | "train lm-nsa")
    small=(model.{layers=1,width=32,heads=2,head_size=16} data.{sequence_length=1024,recall_facts=2})
    small+=(train.batch_size=1) ;;
  *" property") small=(model.trees=5 data.folds=2) ;;
  esac
  [[ $1 != train && $1 != cv ]] || small+=(train.steps=4 train.warmup_steps=1)
  for key in "${small[@]}"; do set -- "$@" --set "$key"; done
  [[ " $* " != *" --gguf "* || -d $KEEL_PACKAGES ]] || return 0
  command keel "$@"
}
launch() { while [[ $1 != keel ]]; do shift; done; "$@"; }
torchrun() { launch "$@"; }
mpirun() { launch "$@"; }
pip() { :; }
scripts/get-data() { test -f data/supercon.csv; }
scripts/source-corpus() { test -f "$1/train.jsonl"; }
"""
SHORTER = {r"(--passkey|--attention-mass) \S+": r"\1 1024", r"--trials \d+": "--trials 1", r"HuggingFaceTB/\S+": "smol"}


def blocks(page: Path, *languages: str) -> list[tuple[str, str]]:
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def guides() -> list[Path]:
    rows = re.findall(r"^\| (?:Start|Guides) \|.*", (ROOT / "README.md").read_text(), re.MULTILINE)
    return [ROOT / path for row in rows for path in re.findall(r"\((docs/.*?)\)", row)]


def write_inputs(folder: Path) -> None:
    (folder / "data/sources").mkdir(parents=True)
    prose = re.sub(r"\s+", " ", (ROOT / "LICENSE").read_text())
    (folder / "mine.txt").write_text(prose * 5)
    (folder / "chapter.txt").write_text(prose[:200])
    for part, text in (("train", prose * 2), ("val", prose.upper())):
        (folder / f"data/sources/{part}.jsonl").write_text('{"text": "' + text.replace('"', "") + '"}\n')
    shutil.copy(FIXTURES / "chats.jsonl", folder)
    shutil.copy(FIXTURES / "chats.jsonl", folder / "alpaca_en_demo.json")
    days = (f"{2020 + i // 336}-{i // 28 % 12 + 1:02}-{i % 28 + 1:02},{i % 7 + i % 11}\n" for i in range(700))
    (folder / "sales.csv").write_text("date,sales\n" + "".join(days))
    metals = ["Mg", "Ba", "Fe", "Cu", "Nb", "Al", "Ga", "Zn", "Y", "La"]
    formulas = [f"{metal}{other}{n}" for metal in metals for other in ("B", "O", "Se", "As", "N") for n in (1, 2)]
    for name, header, cells in (
        ("data/supercon.csv", "tc", lambda i: 1 + i % 50),
        ("gaps.csv", "gap (eV),is_metal,pressure", lambda i: f"{i % 9 / 3},{'yes' if i % 2 else 'no'},{i % 4}"),
        ("ideas.csv", "pressure", lambda i: i % 3),
    ):
        (folder / name).write_text(f"formula,{header}\n" + "".join(f"{f},{cells(i)}\n" for i, f in enumerate(formulas)))
    alloys = [(f"Fe{90 - i}Cr{i}Ni10", 150 + 2 * i, ("cast", "annealed")[i % 2]) for i in range(1, 60)]
    (folder / "candidates.csv").write_text("formula,process\n" + "".join(f"{f},{how}\n" for f, _, how in alloys))
    rows = [("formula", "hardness (HV)", "process"), *alloys[:30]]
    script = f"import openpyxl; b = openpyxl.Workbook(); [*map(b.active.append, {rows})]; b.save('measured.xlsx')"
    subprocess.run(
        ["bash", "-c", 'for p in $(type -ap python3); do $p -c "$0" 2>/dev/null && break; done', script], cwd=folder
    )
    (folder / "template.jinja").write_text(blocks(ROOT / "docs/chat.md", "jinja")[0][1])


class Manual(unittest.TestCase):
    def shell(self, script: str, folder: Path) -> subprocess.CompletedProcess[str]:
        path = f"{BUILD}:{os.environ['PATH']}:{PACKAGES}/bin"
        environment = os.environ | {"PATH": path, "KEEL_CACHE": str(folder / ".cache")}
        return subprocess.run(
            ["bash", "-c", script],
            cwd=folder,
            env=environment | {"CUDA_VISIBLE_DEVICES": "", "KEEL_PACKAGES": PACKAGES},
            input="Hello\n",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def succeeds(self, script: str, folder: Path) -> None:
        for pattern, shorter in SHORTER.items():
            script = re.sub(pattern, shorter, script)
        result = self.shell(STAND_INS + script, folder)
        self.assertEqual(result.returncode, 0, script + result.stdout[-2000:])

    def test_guides_run(self) -> None:
        scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_inputs(inputs := scratch / "inputs")
        self.succeeds(
            "keel train lm-tiny --out tiny --set model.attention=full --set model.max_length=2048"
            " --set data.chat_template=template.jinja; keel export tiny --out smol; cp smol/tokenizer* data/sources",
            inputs,
        )
        self.assertGreater(len(guides()), 10)
        for page in guides():
            with self.subTest(page.name):
                # That page uses the imports of another.
                start = scratch / "hugging-face" if page.stem == "generating" else inputs
                folder = shutil.copytree(start, scratch / page.stem)
                self.assertTrue(blocks(page, "sh", "console"))
                for language, text in blocks(page, "sh", "console"):
                    if language == "sh":
                        self.succeeds(text, folder)
                    for command, answer in re.findall(r"^\$ (.*)\n(.*)", text, re.MULTILINE):
                        self.assertIn(answer.split("...")[0].strip(), self.shell(command, folder).stdout, command)

    def test_links_lead_somewhere(self) -> None:
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"]:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                        self.assertIn(anchor, [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles])


if __name__ == "__main__":
    BUILD = Path(sys.argv.pop(1)).resolve()
    unittest.main()
