"""Times `silt` and its peers as they turn nightly exports of a whole table into its history.

Each night is one whole command, as a scheduler would run it. Between two nights 0.1% of the rows change:
70% of those are updates, 20% inserts and 10% deletes.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import duckdb

from engines import DIGEST
from workloads import COLUMNS, EPOCH_MS, Workload, events_sql

SPEED_UP = 2
PEAK_MIB = 1280
GROWTH = 1.2


def export_sql(rows: int, night: int) -> str:
    """The table on one night. A row's `lsn`, and so its `updated_at`, is the last night that changed it."""
    inserts = max(1, rows // 5000)
    born = f"CASE WHEN k < {rows} THEN 0 ELSE 1 + (k - {rows}) // {inserts} END"
    draws = [f"CASE WHEN {born} < {n} THEN hash(k * 64 + {n}) % 10000 ELSE 9999 END" for n in range(1, night + 1)]
    changed = [born, *(f"CASE WHEN {draw} < 7 THEN {n} ELSE 0 END" for n, draw in enumerate(draws, 1))]
    is_kept = " AND ".join(["true", *(f"{draw} <> 7" for draw in draws)])
    numbered = f"""SELECT k, 'r' AS op, greatest({", ".join(changed)})::BIGINT AS lsn
        FROM range({rows + night * inserts}) t(k) WHERE {is_kept}"""
    return f"SELECT {', '.join(COLUMNS)} FROM ({events_sql(Workload(rows, 0, 0), 1, numbered)})"


def generate(rows: int, nights: int, folder: Path) -> tuple[list[Path], list[int]]:
    """Writes the exports unless they are there. Returns them, and the digests of the right current rows and history."""
    folder.mkdir(parents=True, exist_ok=True)
    duckdb.execute("SET enable_progress_bar = false")
    exports = [folder / f"orders_2026-03-{night + 1:02}.parquet" for night in range(nights)]
    for night, export in enumerate(exports):
        if not export.exists():
            duckdb.execute(f"COPY ({export_sql(rows, night)}) TO '{folder}/partial' (FORMAT PARQUET)")
            (folder / "partial").rename(export)
    opened = [f"FROM '{export}' WHERE epoch_ms(updated_at) = {EPOCH_MS + n}" for n, export in enumerate(exports)]
    return exports, digests(duckdb.connect(), f"'{exports[-1]}'", f"({' UNION ALL '.join(opened)})")


def digests(db: duckdb.DuckDBPyConnection, *tables: str) -> list[int]:
    return [int(value) for table in tables for value in db.execute(DIGEST.format(table=table)).fetchall()[0]]


class Engine:
    """Works in `folder`, and keeps all that it stores in `warehouse` there."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.warehouse = folder, folder / "warehouse"
        self.warehouse.mkdir()

    def night(self, export: Path) -> list[str]:
        """Delivers an export, and gives the command that applies it."""
        raise NotImplementedError

    def answers(self) -> list[int]:
        raise NotImplementedError

    def output(self, command: list[str]) -> str:
        return subprocess.run(command, check=True, cwd=self.folder, stdout=subprocess.PIPE, text=True).stdout


class Silt(Engine):
    CONFIG = """
        warehouse = "warehouse"
        sources.shop = { format = "snapshot", path = "exports" }
        tables.orders = { source = "shop", key = ["order_id"], history = true }"""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.binary = os.environ.get("SILT", "silt")
        (folder / "silt.toml").write_text(self.CONFIG)
        (folder / "exports").mkdir()

    def night(self, export: Path) -> list[str]:
        (self.folder / "exports" / export.name).symlink_to(export)
        return [self.binary, "sync"]

    def answers(self) -> list[int]:
        queries = [DIGEST.format(table=table) for table in ("orders", "history.orders")]
        rows = [self.output([self.binary, "sql", "--format", "csv", query]).splitlines()[1] for query in queries]
        return [int(value) for row in rows for value in row.split(",")]


class SqlPeer(Engine):
    """DuckDB's own file or DuckLake, driven by `nightly_peer.py`."""

    def __init__(self, folder: Path, python: str, kind: str) -> None:
        super().__init__(folder)
        self.command = [python, str(Path(__file__).resolve().with_name("nightly_peer.py")), kind]

    def night(self, export: Path) -> list[str]:
        return [*self.command, "apply", str(export)]

    def answers(self) -> list[int]:
        queries = [DIGEST.format(table=table) for table in ("(FROM orders WHERE valid_to IS NULL)", "orders")]
        return [int(value) for query in queries for value in self.output([*self.command, "query", query]).split()]


class Dbt(Engine):
    """dbt's snapshot on DuckDB, which compares every column since an export need not say when a row changed."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.python = Path(os.environ.get("DBT_PYTHON", sys.executable))
        target = {"type": "duckdb", "path": "warehouse/shop.duckdb"}
        profiles = {"shop": {"target": "local", "outputs": {"local": target}}}
        project = {"name": "shop", "profile": "shop", "flags": {"send_anonymous_usage_stats": False}}
        (folder / "profiles.yml").write_text(json.dumps(profiles))
        (folder / "dbt_project.yml").write_text(json.dumps(project))
        (folder / "snapshots").mkdir()
        (folder / "snapshots/orders.sql").write_text("""{% snapshot orders %}
            {{ config(unique_key='order_id', strategy='check', check_cols='all', hard_deletes='invalidate') }}
            SELECT * FROM 'tonight.parquet'
            {% endsnapshot %}""")

    def night(self, export: Path) -> list[str]:
        (self.folder / "tonight.parquet").unlink(missing_ok=True)
        (self.folder / "tonight.parquet").symlink_to(export)
        return [str(self.python.with_name("dbt")), "--quiet", "snapshot"]

    def answers(self) -> list[int]:
        with duckdb.connect(str(self.warehouse / "shop.duckdb"), read_only=True) as db:
            return digests(db, "(FROM orders WHERE dbt_valid_to IS NULL)", "orders")


ENGINES: dict[str, Callable[[Path], Engine]] = {
    "silt": Silt,
    "duckdb": lambda folder: SqlPeer(folder, sys.executable, "duckdb"),
    "ducklake": lambda folder: SqlPeer(folder, os.environ.get("DUCKLAKE_PYTHON", sys.executable), "ducklake"),
    "dbt": Dbt,
}


def measured(command: list[str], folder: Path) -> tuple[float, float]:
    """A command's seconds, and its peak memory in MiB."""
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def size_mib(folder: Path) -> float:
    """A file with several hard links counts once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values()) / 2**20


def run(name: str, exports: list[Path], folder: Path) -> dict[str, Any]:
    engine, seconds, peaks, sizes = ENGINES[name](folder), [], [], []
    for export in exports:
        took, peak = measured(engine.night(export), folder)
        seconds.append(round(took, 3))
        peaks.append(peak)
        sizes.append(size_mib(engine.warehouse))
    return {
        "first_s": seconds[0],
        "night_s": round(statistics.mean(seconds[1:]), 3),  # a mean, so that upkeep counts
        "peak_mib": round(max(peaks)),
        "first_mib": round(sizes[0], 1),
        "last_mib": round(sizes[-1], 1),
        "growth": round(sizes[-1] / sizes[0], 3),
        "nights_s": seconds,
        "answers": engine.answers(),
    }


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a new process, since a command's peak memory starts at that of its parent."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(function, *arguments).result()


def targets(silt: dict[str, Any], peers: dict[str, dict[str, Any]]) -> list[tuple[bool, str]]:
    lines = [
        (silt["peak_mib"] <= PEAK_MIB, f"peak {silt['peak_mib']} MiB (limit {PEAK_MIB})"),
        (silt["growth"] < GROWTH, f"warehouse {silt['growth']}x its first night's size (limit {GROWTH}x)"),
    ]
    if peers:
        seconds, peer = min((result["night_s"], name) for name, result in peers.items())
        ratio = seconds / silt["night_s"]
        lines.append((ratio >= SPEED_UP, f"a night {ratio:.2f}x {peer} (target {SPEED_UP}x)"))
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--nights", type=int, default=10, choices=range(2, 32), metavar="2..31")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "silt-race")
    options = parser.parse_args()

    exports, right = apart(generate, options.rows, options.nights, options.data.resolve() / f"nightly-{options.rows}")
    results, lines = {}, []
    for name in options.engines.split(","):
        folder = Path(tempfile.mkdtemp(dir=options.data)).resolve()
        try:
            result = apart(run, name, exports, folder)
        except (subprocess.CalledProcessError, FileNotFoundError) as error:
            result = {"error": str(error)}
        finally:
            shutil.rmtree(folder)
        result["right"] = result.pop("answers", None) == right
        print(json.dumps({"workload": "nightly", "engine": name, **result}), flush=True)
        if result["right"]:
            results[name] = result
        else:
            lines.append((False, f"no right result from {name}"))
    if "silt" in results:
        lines += targets(results.pop("silt"), results)
    for met, text in lines:
        print("met   " if met else "MISSED", "nightly", text)
    return 0 if all(met for met, _ in lines) else 1


if __name__ == "__main__":
    sys.exit(main())
