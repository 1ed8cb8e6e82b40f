"""Proposes edits to billing.py: each swaps one operator for its nearest kin, in a function that a failing test names.

lfbatch gives it the path to this node and what was tried there. Each time it is asked, it takes the next function.
"""

import ast
import json
import re
import shlex
import sys
import tokenize
from collections.abc import Iterator
from pathlib import Path

PROGRAM = Path("billing.py")
PAIRS = [("+", "-"), ("+=", "-="), ("*", "//"), (">", ">="), ("<", "<="), ("==", "!="), ("min", "max"), ("and", "or")]
KIN = dict(PAIRS) | {second: first for first, second in PAIRS}


def edits(function: str) -> Iterator[dict[str, str]]:
    body = ast.parse(PROGRAM.read_text()).body
    span = next(node for node in body if isinstance(node, ast.FunctionDef) and node.name == function)
    with PROGRAM.open() as source:
        tokens = list(tokenize.generate_tokens(source.readline))
    for token in tokens:
        (row, column), swapped = token.start, KIN.get(token.string)
        if swapped and span.lineno < row <= (span.end_lineno or row):
            script = rf"{row}s|^(.{{{column}}}).{{{len(token.string)}}}|\1{swapped}|"
            yield {
                "change": f"line {row}: {token.string} to {swapped}",
                "action": f"sed -Ei {shlex.quote(script)} {PROGRAM}",
            }


def main() -> None:
    request = json.load(sys.stdin)
    report = request["path"][-1]["steps"][-1]["stdout"]
    # An edit to a line that this path has edited would only undo or spoil it.
    edited = {node["params"]["change"].split(":")[0] for node in request["path"][1:]}
    tried = {node["params"]["change"] for node in request["tried"]}
    for function in dict.fromkeys(re.findall(r"^FAIL (\w+)", report, re.MULTILINE)):
        fresh = [e for e in edits(function) if e["change"] not in tried and e["change"].split(":")[0] not in edited]
        if fresh:
            print(*map(json.dumps, fresh), sep="\n")
            return


if __name__ == "__main__":
    main()
