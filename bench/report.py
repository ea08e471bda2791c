"""Turns the output of `race.py --json`, read from standard input, into the table and the chart in the docs."""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from verdict import EVERY_PEER, OPEN_FORMAT
from workloads import WORKLOADS

Runs = dict[str, dict[str, dict[str, Any]]]
NAMES = {"silt": "silt", "delta-rs": "delta-rs", "sail": "Sail", "ducklake": "DuckLake", "duckdb": "DuckDB file"}
COLOURS = {"silt": "#d9480f", "delta-rs": "#343a40", "sail": "#868e96", "ducklake": "#1971c2", "duckdb": "#74c0fc"}
LEFT, DECADE, ROW, FIRST_POWER, LAST_POWER = 80, 150, 26, -2.5, 1.5


def seconds(value: float) -> str:
    return f"{value:.3f}" if value < 0.1 else f"{value:.2f}" if value < 10 else f"{value:.1f}"


def table(runs: Runs) -> str:
    titles = ["Workload", *NAMES.values(), "First load", "Scan", "Peak MiB"]
    lines = [titles, ["---", *["--:"] * (len(titles) - 1)]]
    for workload, results in runs.items():
        fastest = min(result["apply_s"] for result in results.values())
        applies = [results[name]["apply_s"] for name in NAMES]
        cells = [f"**{seconds(value)}**" if value == fastest else seconds(value) for value in applies]
        for figure, peers in [("load_s", EVERY_PEER), ("scan_s", OPEN_FORMAT)]:
            best = min(results[name][figure] for name in peers)
            cells.append(f"{seconds(results['silt'][figure])} ({seconds(best)})")
        lines.append([f"`{workload}`", *cells, f"{results['silt']['peak_mib']:.0f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(runs: Runs) -> str:
    def across(value: float) -> float:
        return round(LEFT + DECADE * (min(max(math.log10(value), FIRST_POWER), LAST_POWER) - FIRST_POWER), 1)

    shown = [workload for workload in runs if workload in WORKLOADS]
    width, bottom = across(10**LAST_POWER) + 20, 60 + ROW * len(shown)
    parts = [f'<rect width="{width}" height="{bottom + 26}" fill="white"/>']
    parts.append(
        '<text x="10" y="20" font-weight="bold">Seconds for a whole sync of one batch (log scale, left is faster)</text>'
    )
    for place, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + 110 * place
        parts.append(f'<circle cx="{x}" cy="40" r="6" fill="{colour}"/><text x="{x + 10}" y="44">{NAMES[name]}</text>')
    for value in [0.01, 0.1, 1, 10]:
        parts.append(f'<path d="M{across(value)} 56V{bottom}" stroke="#dee2e6"/>')
        parts.append(f'<text x="{across(value)}" y="{bottom + 16}" text-anchor="middle">{value} s</text>')
    for place, workload in enumerate(shown):
        y = 72 + ROW * place
        parts.append(f'<text x="10" y="{y + 4}">{workload}</text><path d="M{LEFT} {y}H{width - 20}" stroke="#f1f3f5"/>')
        for name, colour in reversed(COLOURS.items()):
            parts.append(f'<circle cx="{across(runs[workload][name]["apply_s"])}" cy="{y}" r="6" fill="{colour}"/>')
    size = f'width="{width}" height="{bottom + 26}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", type=Path, help="where to write the SVG")
    runs: Runs = defaultdict(dict)
    for result in map(json.loads, sys.stdin):
        runs[result["workload"]][result["engine"]] = result
    parser.parse_args().chart.write_text(chart(runs))
    print(table(runs))


if __name__ == "__main__":
    main()
