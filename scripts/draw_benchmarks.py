"""Draws docs/benchmarks.svg from the tables of docs/benchmarks.md.

python scripts/draw_benchmarks.py
"""

import math
from collections.abc import Iterator
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 170, 50, 56, 22
LEAST, MOST = 0.5, 32
FIRST, SECOND, LOSS = "#2b6cb0", "#90bde8", "#c53030"


def table_rows() -> Iterator[dict[str, str]]:
    columns: list[str] = []
    for line in (DOCS / "benchmarks.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if not cells or not columns:
            columns = cells
        elif cells[0] != "---":
            yield dict(zip(columns, cells, strict=False))


def ratios() -> Iterator[tuple[str, list[float]]]:
    """Each row's name, with its ratio for plain code and perhaps for compiled code."""
    for row in table_rows():
        if "Compiled ratio" in row:
            yield row["Row"], [float(row[column]) for column in ("Ratio", "Compiled ratio") if row[column]]
        elif "File" in row:
            for phase, cell in zip(("prefill", "decoding"), list(row.values())[1:], strict=False):
                yield f"{row['File']} {phase}", [float(cell.rpartition("= ")[2])]


def across(ratio: float) -> float:
    return LEFT + (WIDTH - LEFT - RIGHT) * math.log(min(max(ratio, LEAST), MOST) / LEAST, MOST / LEAST)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{height:.0f}" fill="{colour}"/>'


def main() -> None:
    rows = list(ratios())
    height = TOP + ROW * len(rows) + 12
    parts = [box(0, 0, WIDTH, height, "white"), text(12, 20, "Speed relative to the fastest peer")]
    for place, (name, colour) in enumerate([("frit", FIRST), ("inside compile", SECOND), ("slower", LOSS)]):
        parts += [box(400 + 115 * place, 10, 12, 12, colour), text(417 + 115 * place, 20, name)]
    for ratio in (LEAST * 2**doublings for doublings in range(round(math.log2(MOST / LEAST)) + 1)):
        parts.append(box(across(ratio), TOP - 4, 1, ROW * len(rows) + 8, "black" if ratio == 1 else "#e2e8f0"))
        parts.append(text(across(ratio), TOP - 10, f"{ratio:g}×", "middle"))
    for number, (name, values) in enumerate(rows):
        top, thickness = TOP + ROW * number + 3, (ROW - 6) / len(values)
        for place, (value, colour) in enumerate(zip(values, (FIRST, SECOND), strict=False)):
            start, end = sorted([across(1), across(value)])
            parts.append(box(start, top + place * thickness, end - start, thickness, colour if value >= 1 else LOSS))
        parts.append(text(LEFT - 12, top + 12, name, "end"))
        parts.append(text(across(max(1, *values)) + 5, top + 12, f"{values[0]:.2f}"))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">'
    (DOCS / "benchmarks.svg").write_text("\n".join([opening, *parts, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    main()
