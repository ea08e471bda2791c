"""What unattended running costs. $SILT names the binary; docs/performance.md has the figures.

python bench/operations.py year FOLDER [--until N]   many small syncs; run it again to go on
python bench/operations.py idle FOLDER               an idle sync over many known input files
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from deltalake import DeltaTable

EVENTS_PER_SYNC = 10
KEYS = 10_000


def silt(folder: Path, *words: str) -> str:
    return subprocess.run([os.environ["SILT"], *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def milliseconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - start)


def timed_sync(folder: Path) -> float:
    return milliseconds(lambda: silt(folder, "sync"))


def configure(folder: Path) -> None:
    (folder / "inbox").mkdir(parents=True, exist_ok=True)
    (folder / "silt.toml").write_text(
        'warehouse = "warehouse"\n'
        '[sources.shop]\nformat = "rows"\npath = "inbox"\nop = "op"\nposition = ["lsn"]\ntime = "at"\n'
        '[tables.orders]\nsource = "shop"\nkey = ["id"]\nhistory = true\n'
    )


def deliver(folder: Path, run: int, events: int = EVENTS_PER_SYNC) -> Path:
    """Upserts and a few deletes of random keys, in log order."""
    rng = random.Random(run)
    lines = (
        {
            "op": "d" if rng.random() < 0.05 else "u",
            "lsn": lsn,
            "at": 1_767_225_600_000 + lsn,
            "id": rng.randrange(KEYS),
            "status": rng.choice(["new", "paid", "sent"]),
            "amount": rng.randrange(100_000),
        }
        for lsn in range(run * events, (run + 1) * events)
    )
    path = folder / "inbox" / f"{run:06}.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def live_files(folder: Path) -> int:
    layers = ["raw", "current", "history"]
    return sum(len(DeltaTable(folder / "warehouse" / layer / "orders").file_uris()) for layer in layers)


def year(folder: Path, until: int) -> None:
    """Each input file is deleted once it is read, as a lifecycle rule would: `idle` measures the cost of listing."""
    configure(folder)
    log = folder / "runs.jsonl"
    runs = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    with log.open("a") as out:
        for run in range(len(runs), until):
            path = deliver(folder, run)
            took = timed_sync(folder)
            path.unlink()
            files = live_files(folder) if run % 37 == 0 else 0
            runs.append({"ms": took, "files": files})
            out.write(json.dumps(runs[-1]) + "\n")
    if len(runs) >= 250:
        early, late = (statistics.mean(run["ms"] for run in part) for part in (runs[50:150], runs[-100:]))
        print(f"runs 50 to 150: {early:.1f} ms; the last 100 of {len(runs)}: {late:.1f} ms; ratio {late / early:.2f}")
        most = [max(run["files"] for run in runs[start : start + 1000]) for start in range(0, len(runs) - 999, 1000)]
        print(f"most live files in the three layers, by thousand runs: {most}")


def idle(folder: Path, files: int) -> None:
    if not folder.exists():
        configure(folder)
        for run in range(files):
            deliver(folder, run, events=1)
        silt(folder, "sync")
    listing = ["find", "inbox", "-type", "f", "-printf", "%p %s %C@\n"]
    jobs: dict[str, Callable[[], float]] = {
        "idle sync": lambda: timed_sync(folder),
        "find": lambda: milliseconds(
            lambda: subprocess.run(listing, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        ),
    }
    for name, job in jobs.items():
        print(f"{name}: {statistics.median(job() for _ in range(9)):.0f} ms for {files} files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["year", "idle"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--until", type=int, default=10_000, help="the number of syncs that `year` stops at")
    parser.add_argument("--files", type=int, default=100_000, help="the input files for `idle`")
    options = parser.parse_args()
    if options.benchmark == "year":
        year(options.folder, options.until)
    else:
        idle(options.folder, options.files)


if __name__ == "__main__":
    main()
