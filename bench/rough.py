"""The shapes that a stream takes on a bad day. Each must give the right table within the default memory budget.

A shape also runs at a tenth of its size, and its processor time may grow by no more than fifteen times.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import duckdb

PEAK_MIB_MAX, GROWTH_MAX = 1280, 15
ROWS = 'format = "rows", op = "op", position = ["lsn"], time = "at"'
UNSENT = "__debezium_unavailable_value"


class Site:
    """A project with one table and its history, which keeps count of what its commands cost."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files, self.cpu_s, self.peak_mib = folder, 0, 0.0, 0.0
        (folder / "inbox").mkdir()
        self.configure(ROWS)

    def configure(self, source: str) -> None:
        (self.folder / "silt.toml").write_text(
            f'warehouse = "warehouse"\nsources.feed = {{ path = "inbox", {source} }}\n'
            'tables.items = { key = ["id"], history = true, schedule = "1s" }\n'
        )

    def publish(self, suffix: str) -> None:
        self.files += 1
        (self.folder / "next").rename(self.folder / f"inbox/{self.files}.{suffix}")

    def rows(self, lsns: str, key: str, text: str = "md5(lsn::VARCHAR)", op: str = "u") -> None:
        """One event for each number that the table expression `lsns` gives."""
        duckdb.execute(f"""COPY (SELECT '{op}' AS op, lsn, make_timestamp((1767225600 + lsn) * 1000000) AS "at",
            ({key})::BIGINT AS id, {text} AS body FROM {lsns} numbers(lsn)) TO '{self.folder}/next' (FORMAT parquet)""")
        self.publish("parquet")

    def lines(self, records: Iterable[dict[str, Any]]) -> None:
        (self.folder / "next").write_text("".join(json.dumps(record) + "\n" for record in records))
        self.publish("jsonl")

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen([os.environ["SILT"], *words], cwd=self.folder, stderr=subprocess.DEVNULL)

    def run(self, *words: str) -> str:
        command = ["time", "--format=%U %S %M", "--output=usage", os.environ["SILT"], *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr)
        user, system, peak_kib = map(float, (self.folder / "usage").read_text().split())
        self.cpu_s, self.peak_mib = self.cpu_s + user + system, max(self.peak_mib, peak_kib / 1024)
        return done.stdout

    def expect(self, count: int, rows: str = "history.items") -> None:
        found = int(self.run("sql", "--format", "csv", f"SELECT count(*) FROM {rows}").split()[-1])
        if found != count:
            raise RuntimeError(f"{rows} has {found} rows, and should have {count}")

    def stored_bytes(self) -> int:
        files = [path.stat() for path in (self.folder / "warehouse").rglob("*")]
        return sum({file.st_ino: file.st_size for file in files}.values())


def rewind(site: Site, size: int) -> None:
    """20,000 busy keys, and then their first 50,000 events once more."""
    for end in size, 50_000:
        site.rows(f"range({end})", "hash(lsn) % 20000")
        site.run("sync")
    site.run("rebuild")
    site.expect(size)


def stragglers(site: Site, size: int) -> None:
    """The same keys, and one event in 400 comes after all the others."""
    for test in "<>", "=":
        site.rows(f"(FROM range({size}) WHERE hash(range, 1) % 400 {test} 0)", "hash(lsn) % 20000")
        site.run("sync")
    site.expect(size)


def hot(site: Site, size: int) -> None:
    """One key with versions of 2 KB, of which a recent one and an old one are late."""
    for test in f"NOT IN (9, {size - 9})", f"= {size - 9}", "= 9":
        site.rows(f"(FROM range({size}) WHERE range {test})", "1", "repeat(md5(lsn::VARCHAR), 64)")
        site.run("sync")
    site.expect(size)


def blobs(site: Site, size: int) -> None:
    """A small file deletes every row of a table whose rows are 100 KB."""
    site.rows(f"range({size})", "lsn", "repeat(md5(lsn::VARCHAR), 3200)")
    site.run("sync")
    site.rows(f"range({size}, {2 * size})", f"lsn - {size}", "NULL::VARCHAR", op="d")
    site.run("sync")
    site.expect(size, "history.items WHERE NOT _is_current")


def truncate(site: Site, size: int) -> None:
    """One event closes every version of a narrow table."""
    for lsns, op in (f"range({size})", "c"), (f"range({size}, {size + 1})", "t"):
        site.rows(lsns, "lsn", "lsn % 7", op)
        site.run("sync")
    site.expect(size, "history.items WHERE NOT _is_current")


def sparse(site: Site, size: int) -> None:
    """Each record has two of 3,000 optional fields."""
    for lsns in range(size), range(size, size + 1000):
        site.lines(
            {
                "op": "u",
                "lsn": n,
                "at": 1767225600 + n,
                "id": n * 31 % size,
                "n": n,
                f"x{n % 1500}": "a",
                f"y{n % 1499}": 1,
            }
            for n in lsns
        )
        site.run("sync")
    site.expect(size + 1000)


def tiny(site: Site, size: int) -> None:
    """A file for each event."""
    for n in range(size):
        site.lines([{"op": "u", "lsn": n, "at": 1767225600 + n, "id": n % 500, "n": n}])
    site.run("sync")
    site.expect(size)


def packed(site: Site, size: int) -> None:
    """A gzipped file for each event, into a table that exists."""
    for n in range(size):
        record = {"op": "u", "lsn": n, "at": 1767225600 + n, "id": n % 500, "n": n}
        (site.folder / "next").write_bytes(gzip.compress(json.dumps(record).encode()))
        site.publish("jsonl.gz")
        if n in (0, size - 1):
            site.run("sync")
    site.expect(size)


def chain(site: Site, size: int) -> None:
    """A row changes its key over and over without sending its value, and its insert is late."""

    def event(op: str, lsn: int, body: str) -> dict[str, Any]:
        before = {"id": lsn - 1} if op == "u" else None
        return {"op": op, "before": before, "after": {"id": lsn, "body": body}, "source": {"lsn": lsn, "ts_ms": lsn}}

    site.configure('format = "debezium"')
    for events in [event("u", lsn, UNSENT) for lsn in range(2, size + 2)], [event("c", 1, "first")]:
        site.lines(events)
        site.run("sync")
    site.expect(1, "items WHERE body = 'first'")


def join(site: Site, size: int) -> None:
    """Current and history are joined on text."""
    site.rows(f"range({size})", "lsn")
    site.run("sync")
    site.expect(size, "items JOIN history.items old ON items.body = old.body")


def zorder(site: Site, size: int) -> None:
    """Another engine sorts raw by a column of its own choice, and then the tables are rebuilt."""
    from deltalake import DeltaTable

    site.rows(f"range({size})", f"hash(lsn) % {size // 2}")
    site.run("sync")
    DeltaTable(site.folder / "warehouse/raw/items").optimize.z_order(["id"])
    site.run("rebuild")
    site.expect(size)


def busy(site: Site, size: int) -> None:
    """Long jobs land while a sync commits every second, in at most three times as long as alone."""
    site.rows(f"range({size})", "lsn")
    site.rows(f"range({size}, {size + size // 5})", f"hash(lsn) % {size}")
    site.run("sync")
    began = time.monotonic()
    site.run("erase", "--table", "items", "--key", "1")
    patience_s, daemon = 3 + 3 * (time.monotonic() - began), site.start("run")
    try:
        for words in ["maintain"], ["rebuild"], ["erase", "--table", "items", "--key", "2"]:
            job, deadline = site.start(*words), time.monotonic() + patience_s
            while job.poll() is None and time.monotonic() < deadline:
                first = 2 * size + 10 * site.files
                site.rows(f"range({first}, {first + 10})", f"hash(lsn) % {size}")
                time.sleep(0.3)
            job.kill()
            if job.wait():
                raise RuntimeError(f"`{words[0]}` did not land in {patience_s:.0f} s")
    finally:
        daemon.kill()


def drip(site: Site, size: int) -> None:
    """Syncs of 100 scattered events, once a tenth of the rows are masked, may not grow the warehouse 2.5 times."""
    site.rows(f"range({size})", "lsn")
    site.rows(f"range({size}, {size + size // 10})", f"hash(lsn) % {size}")
    site.run("sync")
    before = site.stored_bytes()
    for first in range(2 * size, 2 * size + size // 50, 100):
        site.rows(f"range({first}, {first + 100})", f"hash(lsn) % {size}")
        site.run("sync")
    if (growth := site.stored_bytes() / before) >= 2.5:
        raise RuntimeError(f"the warehouse grew {growth:.1f} times")


SHAPES: dict[Callable[[Site, int], None], int] = {
    rewind: 8_000_000,
    stragglers: 8_000_000,
    hot: 600_000,
    blobs: 20_000,
    truncate: 16_000_000,
    sparse: 300_000,
    tiny: 200_000,
    packed: 50_000,
    chain: 60_000,
    join: 16_000_000,
    zorder: 8_000_000,
    busy: 16_000_000,
    drip: 5_000_000,
}


def measure(shape: Callable[[Site, int], None], size: int) -> Site:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        shape(site, size)
        return site


def main() -> int:
    by_name = {shape.__name__: shape for shape in SHAPES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(by_name), help=", ".join(by_name))
    missed = 0
    for name in parser.parse_args().shapes:
        size = SHAPES[by_name[name]]
        try:
            small, large = measure(by_name[name], size // 10), measure(by_name[name], size)
            growth = large.cpu_s / max(small.cpu_s, 0.5)
            is_met = large.peak_mib <= PEAK_MIB_MAX and growth <= GROWTH_MAX
            outcome = f"{large.peak_mib:.0f} MiB, {large.cpu_s:.1f} s, {growth:.0f} times that of a tenth"
        except RuntimeError as error:
            is_met, outcome = False, str(error)
        print("met   " if is_met else "MISSED", f"{name} ({size:,}): {outcome}", flush=True)
        missed += not is_met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
