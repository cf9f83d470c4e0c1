"""The README's examples run, at a tiny size, and the docs' links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from pixelpg.cli.main import run

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
TINY = {
    "train": "--steps 16 --set env.count=2 --set learn.rollout_steps=8",
    "eval": "--episodes 2 --max-steps 3",
    "record": "--max-steps 3",
    "resume": "--steps 32",
}


def test_the_commands_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = "".join(re.findall(r"```sh\n(.*?)```", README, re.DOTALL))
    commands = re.findall(r"^pixelpg (.*)", blocks, re.MULTILINE)
    for command in commands:
        words = shlex.split(command)
        assert run([*words, *TINY.get(words[0], "").split()]) == 0, command
    assert {path.name for path in tmp_path.glob("pong.*")} == {"pong.gif", "pong.png", "pong.onnx"}


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    names = {}
    exec(re.sub(r"steps=[\d_]+", "steps=16", example), names)
    assert names["agent"].act([0.0, 0.0, 0.0, 0.0]) in (0, 1)


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")))]
)
def test_links_lead_to_files_and_headings(page):
    path = ROOT / page
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
