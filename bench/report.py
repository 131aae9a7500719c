"""What the benchmarks' tables have in common."""


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def verdict(*, met: bool) -> str:
    return "met" if met else "MISSED"
