"""Usage: describe.py STUB OUTPUT

Writes the stub's signatures and docstrings as C++ initialisers, so that help() shows them too.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def rows(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield node.name, "", ast.get_docstring(node) or ""
            yield from rows(node.body, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef) and node.returns is not None:
            signature = f"def {node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"
            yield prefix + node.name, signature, ast.get_docstring(node) or ""


def main() -> None:
    stub, output = map(Path, sys.argv[1:])
    with output.open("w") as file:
        for row in rows(ast.parse(stub.read_text()).body):
            print("{", ", ".join(f'R"text({text})text"' for text in row), "},", file=file)


if __name__ == "__main__":
    main()
