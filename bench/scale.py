"""Times `silt` alone on tables of four narrow columns, to show that cost follows the change and not the table."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb

CONFIG = """warehouse = "warehouse"
sources.feed = { format = "rows", path = "inbox", op = "op", position = ["lsn"] }
tables.items = { source = "feed", key = ["id"] }
"""
KEYS = {"integer": "k", "uuid": "md5(k::VARCHAR)::UUID::VARCHAR"}


class Table:
    def __init__(self, folder: str, key: str) -> None:
        self.folder, self.key, self.lsn = Path(folder), key, 0
        (self.folder / "inbox").mkdir()
        (self.folder / "silt.toml").write_text(CONFIG)

    def deliver(self, op: str, key_number: str, count: int) -> None:
        """Replaces the inbox with one file of `count` events, whose key is given in terms of `i`."""
        for old in (self.folder / "inbox").iterdir():
            old.unlink()
        rows = f"""SELECT {KEYS[self.key]} AS id, (hash(lsn) % 1000)::INT AS n, ['a', 'b', 'c'][1 + (lsn % 3)::INT] AS kind,
            lsn, '{op}' AS op FROM (SELECT {key_number} AS k, {self.lsn} + i AS lsn FROM range({count}) t(i))"""
        duckdb.execute(f"COPY ({rows}) TO '{self.folder}/inbox/{self.lsn}.parquet'")
        self.lsn += count

    def run(self, *words: str) -> tuple[float, float]:
        """Seconds, and peak MiB."""
        start = time.perf_counter()
        # A child of this process would count our memory as its own.
        timed = ["time", "--format=%M", "--output=peak", os.environ["SILT"], *words]
        done = subprocess.run(timed, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return time.perf_counter() - start, int((self.folder / "peak").read_text()) / 1024

    def show(self, label: str, *words: str) -> None:
        seconds, peak = self.run(*words)
        print(f"{label:44} {seconds:8.3f} s {peak:6.0f} MiB", flush=True)


def trickle(key: str, rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Table(folder, key)
        table.deliver("c", "i", rows)
        table.show(f"load {rows:,} {key} keys", "sync")
        applies = []
        for batch in range(20):
            table.deliver("u", f"(hash(i, {batch}) % {rows})::BIGINT", 1000)
            table.run("ingest")
            applies.append(table.run("sync")[0])
        print(f"{'  apply 1,000 scattered events':44} {statistics.mean(applies):8.3f} s", flush=True)


def bulk(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Table(folder, "integer")
        table.deliver("c", "i", rows)
        table.show(f"load {rows:,} rows", "sync")
        table.deliver("u", f"i * 7919 % {rows}", rows)
        table.show("  update every row, in scattered order", "sync")
        for command in ["sync", "status", "rebuild", "maintain", "verify"]:
            table.show(f"  {command}", command)
        table.show("  sql, a sum of every row", "sql", "SELECT sum(n) FROM items")
        table.show("  erase one key", "erase", "--table", "items", "--key", "7")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=[*KEYS, "bulk"])
    parser.add_argument("millions", type=float, nargs="+", help="table sizes, in millions of rows")
    options = parser.parse_args()
    for rows in [int(millions * 1_000_000) for millions in options.millions]:
        if options.test == "bulk":
            bulk(rows)
        else:
            trickle(options.test, rows)


if __name__ == "__main__":
    main()
