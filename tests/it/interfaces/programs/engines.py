"""Runs the examples in docs/engines.md, then has each engine read tables that use every feature we write.

Usage: SILT=path/to/silt engines.py ENGINE...
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[4]
CONFIG = """
warehouse = "warehouse"
sources.shop = { format = "rows", path = "inbox", op = "op", position = ["lsn"], time = "at" }
tables.orders = { source = "shop", key = ["id"], history = true, types = { amount = "decimal(12,2)" } }
"""
Rows = Iterable[dict[str, Any]]


def silt(folder: Path, *arguments: str) -> str:
    command = [os.environ["SILT"], *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def read_duckdb(table: Path) -> Rows:
    import duckdb

    found = duckdb.sql("SELECT * FROM delta_scan(?)", params=[str(table)])
    return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


def read_polars(table: Path) -> Rows:
    import polars

    return list(polars.scan_delta(str(table)).collect().iter_rows(named=True))


def read_deltalake(table: Path) -> Rows:
    import pyarrow
    from deltalake import DeltaTable

    return list(pyarrow.table(DeltaTable(table).scan().read_all()).to_pylist())


def read_sail(table: Path) -> Rows:
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    server = SparkConnectServer(ip="127.0.0.1")
    server.start()
    spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
    rows = list(spark.read.format("delta").load(table.as_uri()).toArrow().to_pylist())
    spark.stop()
    return rows


ENGINES: dict[str, tuple[str, Callable[[Path], Rows]]] = {
    "duckdb": ("DuckDB", read_duckdb),
    "polars": ("Polars", read_polars),
    "deltalake": ("The deltalake package", read_deltalake),
    "sail": ("Sail", read_sail),
}


def build(folder: Path) -> None:
    """Two batches large enough to be taken over whole, among enough small ones for a checkpoint."""
    (folder / "inbox").mkdir(parents=True)
    (folder / "silt.toml").write_text(CONFIG)
    lsn = 0
    for batch in range(40):
        events = []
        for key in range(batch * 150, batch * 150 + 6000) if batch in (0, 37) else range(batch, 6000, 293):
            lsn += 1
            op = "d" if batch > 0 and lsn % 7 == 0 else "u"
            event = {"op": op, "lsn": lsn, "at": 1_767_225_600_000 + lsn, "id": key, "amount": f"{lsn}.25"}
            event |= {"note": f"n{lsn}" if batch in (3, 4) else None} | ({"added": lsn} if batch > 20 else {})
            events.append(json.dumps(event))
        (folder / f"inbox/{batch:02}.jsonl").write_text("\n".join(events) + "\n")
        silt(folder, "sync")
    for layer in ("current", "history"):
        table = folder / "warehouse" / layer / "orders"
        assert list(table.glob("_delta_log/*.checkpoint.parquet")) and list(table.rglob("deletion_vector*"))


def canonical(rows: Rows) -> list[str]:
    def text(name: str, value: object) -> str:
        if isinstance(value, str) and name in ("_changed_at", "_valid_from", "_valid_to"):
            value = datetime.fromisoformat(value)
        return str(value.astimezone(UTC) if isinstance(value, datetime) else value)

    return sorted(str(sorted((name, text(name, value)) for name, value in row.items())) for row in rows)


def main(folder: Path) -> None:
    shutil.copytree(ROOT / "sample_data", folder / "sample", ignore=shutil.ignore_patterns("warehouse"))
    os.chdir(folder / "sample")
    silt(Path(), "sync")
    build(folder / "hard")
    if "duckdb" in sys.argv:
        from duckdb_extensions import import_extension

        import_extension("delta")
    page = (ROOT / "docs/engines.md").read_text()
    for engine in sys.argv[1:]:
        heading, read = ENGINES[engine]
        example: dict[str, Any] = {}
        exec(re.findall(rf"## {heading}\n\n```python\n(.*?)```", page, re.DOTALL)[0], example)  # noqa: S102
        assert sorted(map(tuple, example["rows"])) == [
            (1000, "shipped"),
            (1001, "refunded"),
            (1002, "shipped"),
            (1004, "paid"),
        ]
        for layer, name in (("current", "orders"), ("history", "history.orders"), ("raw", "raw.orders")):
            lines = silt(folder / "hard", "sql", "--format", "jsonl", f"SELECT * FROM {name}").splitlines()
            ours = canonical(json.loads(line, parse_float=str) for line in lines)
            theirs = canonical(read(folder / "hard/warehouse" / layer / "orders"))
            assert ours == theirs, (engine, name, len(ours), len(theirs), sorted(set(ours) ^ set(theirs))[:2])
            print(f"{engine} agrees on the {len(ours)} rows of {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
