"""The manual's pages as data: their fenced blocks, their links, and the commands that a block holds."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from .conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCE = re.compile(r'^( *)```(\w*)(?: title="([^"]+)")?\n(.*?)^ *```$', re.MULTILINE | re.DOTALL)
_PROGRAMS = ("monai-itemclip", "python", "make", "torchrun", "srun", "scontrol")
# A real shell does the quoting, variables and `cd`. It has no PATH, and each program only prints how it was called.
# `head` prints nothing: it runs beside the other end of its pipe, and their words would mix.
_SHELL = "PATH=; set -e; exec 3>&1; head() { :; }\n" + "".join(
    f'{name}() {{ printf "%s\\0" "$PWD" {name} "$@" >&3; printf "\\1" >&3; }}\n' for name in _PROGRAMS
)


class Block(NamedTuple):
    where: str
    language: str
    title: str | None  # the file that it is the content of
    text: str

    @property
    def is_shell(self):
        return self.language in ("", "sh", "bash")


def blocks(page):
    text = page.read_text()
    for fence in _FENCE.finditer(text):
        indent, language, title, content = fence.groups()
        line = text.count("\n", 0, fence.start()) + 1
        yield Block(f"{page.name}:{line}", language, title, re.sub(f"(?m)^{indent}", "", content))


def prose(page):
    return _FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(block, earlier=()):
    """The folder and the words of each command, with the variables that the `earlier` blocks have set."""
    variables = [line for each in earlier for line in re.findall(r"(?m)^\w+=(?!\$\().*\n", each.text)]
    shell = subprocess.run(["bash", "-c", "".join([_SHELL, *variables, block.text])], capture_output=True, text=True)
    assert shell.returncode == 0 and shell.stdout, f"{block.where}: {shell.stderr}"
    calls = (call.split("\0")[:-1] for call in shell.stdout.split("\1")[:-1])
    return [(Path(folder), words) for folder, *words in calls]
