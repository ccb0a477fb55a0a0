"""The programs, and whether a change that looptrace lists would lead a reader to a program's fix.

Each program declares `FIX`, a literal dict. A change is that fix if it meets every key that is there:

    settings  It is a setting, and gives each of these at least this value.
    lines     It is no setting, and its place is the line that holds one of these pieces of text.
    advice    It is no setting, and its words match this pattern, apart from any line of the program that they quote.

`lines` stands alone only where the line makes the fix plain, because it visibly goes through all the data for each
sample or batch. A program whose library is in an extra of its own also declares `EXTRA`, which is that extra's name.
Programs are parsed and never imported, since their libraries take seconds to load.
"""

import ast
import hashlib
import re
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "programs"
Change = dict[str, Any]


def digest(*parts: ast.AST) -> str:
    return hashlib.sha256("\n".join(map(ast.unparse, parts)).encode()).hexdigest()[:12]


class Program:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.stem
        self.is_held_out = self.name.startswith("held_out")
        source = path.read_text()
        _docstring, *body = ast.parse(source).body
        (declaration,) = (node for node in body if ast.unparse(node).startswith("FIX = "))
        (generate,) = (node for node in body if ast.unparse(node).startswith("def generate("))
        self.fix = ast.literal_eval(declaration.value)
        extras = (ast.literal_eval(node.value) for node in body if ast.unparse(node).startswith("EXTRA = "))
        self.extra: str | None = next(extras, None)
        self.code = {
            number: line.strip()
            for number, line in enumerate(source.splitlines(), 1)
            if number > declaration.end_lineno
        }
        self.places = {self._place_of(text) for text in self.fix.get("lines", ())}
        # Data and timings are kept under these, so an edit outdates them unless it is to comments or to FIX.
        self.data_version = digest(generate, ast.parse((FOLDER / "synthetic.py").read_text()))
        self.version = self.data_version + digest(*(node for node in body if node is not declaration))

    def _place_of(self, text: str) -> str:
        numbers = [number for number, line in self.code.items() if text in line]
        if len(numbers) != 1:
            raise ValueError(f"{self.path.name} has {len(numbers)} lines with {text!r}, and FIX needs exactly one")
        return f"{self.path.name}:{numbers[0]}"

    def is_fixed_by(self, change: Change) -> bool:
        if "settings" in self.fix:
            given = change["settings"] if change["kind"] == "setting" else {}
            return all((given.get(name) or 0) >= value for name, value in self.fix["settings"].items())
        if change["kind"] == "setting" or (self.places and Path(change["place"] or "").name not in self.places):
            return False
        words = change["text"]
        for line in self.code.values():
            if len(line) > 20:  # A shorter line, such as `else:` or `)`, may be in the advice by chance.
                words = words.replace(line, "")
        return bool(re.search(self.fix.get("advice", ""), words, re.IGNORECASE))


def programs() -> dict[str, Program]:
    paths = sorted(path for path in FOLDER.glob("*.py") if path.stem not in ("harness", "synthetic"))
    return {path.stem: Program(path) for path in paths}
