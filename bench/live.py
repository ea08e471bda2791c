"""Times the live sources: events a second from each, dlt on the same table, and commit to queryable.

    .ci/databases "$PYTHON" bench/live.py [--events N] [postgres mysql sqlite kafka dlt latency]

$SILT names the binary. `dlt` needs $DLT_PYTHON, a Python with dlt[filesystem,parquet], sqlalchemy,
psycopg and connectorx. `kafka` needs confluent-kafka, and a binary with the `kafka` feature.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

SILT = os.environ.get("SILT", "silt")
AUDIT = "format = 'audit'\ntable = 'silt_changes'"
TABLE = """CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status varchar(16),
    total decimal(12,2), note varchar(80), placed_at timestamp)"""
DLT = """
import sys, time, dlt
from dlt.sources.sql_database import sql_table
url, backend, folder = sys.argv[1:]
table = sql_table(url, "silt_changes", backend=backend, incremental=dlt.sources.incremental("id"))
pipeline = dlt.pipeline("bench", pipelines_dir=folder, destination=dlt.destinations.filesystem(folder))
start = time.perf_counter()
pipeline.run(table, loader_file_format="parquet")
print(time.perf_counter() - start, pipeline.last_trace.last_normalize_info.row_counts["silt_changes"])
"""


def silt(folder: Path, *arguments: str) -> str:
    done = subprocess.run([SILT, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def configure(folder: Path, source: str) -> None:
    table = "source = 'shop'\nkey = 'id'\nschedule = '1s'"
    (folder / "silt.toml").write_text(f"warehouse = 'w'\n[sources.shop]\n{source}\n[tables.orders]\n{table}\n")


def create(kind: str, folder: Path) -> tuple[str, Callable[[str], object]]:
    """A new database, and a way to run a script in it."""
    name = f"bench_{uuid.uuid4().hex}"
    if kind == "sqlite":
        return f"sqlite://{folder}/shop.db", sqlite3.connect(folder / "shop.db").executescript
    server = os.environ[f"SILT_TEST_{kind.upper()}"]
    if kind == "postgres":
        psycopg.connect(f"{server}/postgres", autocommit=True).execute(f"CREATE DATABASE {name}".encode())
        session = psycopg.connect(f"{server}/{name}", autocommit=True)
        return f"{server}/{name}", lambda sql: session.execute(sql.encode())
    at = urlsplit(server)
    shell = [os.environ["SILT_TEST_MYSQL_SHELL"], f"-h{at.hostname}", f"-P{at.port}", f"-u{at.username}"]

    def run(sql: str, *database: str) -> object:
        environment = {**os.environ, "MYSQL_PWD": at.password or ""}
        return subprocess.run([*shell, *database], input=sql.encode(), env=environment, check=True)

    run(f"CREATE DATABASE {name}")
    return f"{server}/{name}", lambda sql: run(sql, name)


def audited(kind: str, folder: Path, events: int) -> tuple[str, Callable[[str], object]]:
    """A table whose triggers have logged this many inserts."""
    url, run = create(kind, folder)
    configure(folder, f"url = '{url}'\n{AUDIT}")
    run(TABLE)
    run(silt(folder, "triggers"))
    note = "'a note on order ' || i" if kind == "sqlite" else "concat('a note on order ', i)"
    run(f"""INSERT INTO orders WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
        SELECT i, i % 9973, 'paid', (i % 50000) / 100.0, {note}, '2026-01-01 12:00:00'
        FROM (SELECT a.i * 1000 + b.i AS i FROM n a, n b WHERE a.i < {events // 1000}) ids""")
    if kind == "postgres":
        run("VACUUM ANALYZE")
    return url, run


def time_ingest(name: str, folder: Path, events: int) -> None:
    seconds = []
    for _ in range(3):
        shutil.rmtree(folder / "w", ignore_errors=True)
        start = time.perf_counter()
        silt(folder, "ingest")
        seconds.append(time.perf_counter() - start)
        assert silt(folder, "sql", "--format", "csv", "SELECT count(*) FROM raw.orders").split()[1] == str(events)
    print(f"{name}: {events / statistics.median(seconds):,.0f} events/s", flush=True)


def time_dlt(url: str, events: int) -> None:
    for backend in ["pyarrow", "connectorx"]:
        seconds = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as folder:
                command = [
                    os.environ["DLT_PYTHON"],
                    "-c",
                    DLT,
                    url.replace("postgres:", "postgresql:"),
                    backend,
                    folder,
                ]
                environment = {**os.environ, "RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR"}
                taken, rows = subprocess.check_output(command, env=environment, text=True).split()
            assert int(rows) == events
            seconds.append(float(taken))
        print(f"dlt, {backend}: {events / statistics.median(seconds):,.0f} events/s", flush=True)


def time_kafka(folder: Path, events: int) -> None:
    """The mock keeps about 5 MB of a partition, so the events are spread over many topics."""
    producer = importlib.import_module("confluent_kafka").Producer({"test.mock.num.brokers": 1, "log_level": 3})
    for i in range(events):
        row = {"id": i, "customer": i % 9973, "status": "paid", "total": i % 50000 / 100, "note": f"a note on {i}"}
        event = {"after": row, "source": {"table": "orders", "lsn": i, "ts_ms": 1_767_225_600_000}, "op": "c"}
        producer.produce(f"orders{i // 40_000}", json.dumps(event), partition=i % 4)
        if i % 10_000 == 0:
            producer.flush()
    producer.flush()
    (broker,) = producer.list_topics().brokers.values()
    configure(folder, f"url = 'kafka://{broker.host}:{broker.port}'\nformat = 'debezium'\ntopics = 'orders*'")
    time_ingest("kafka (mock)", folder, events)


def time_latency(folder: Path) -> None:
    """From a commit in PostgreSQL to the next commit of the current table, which is then checked by a query."""
    _, run = audited("postgres", folder, 100_000)
    silt(folder, "sync")
    log, seconds, pauses = folder / "w/current/orders/_delta_log", [], random.Random(1)
    with subprocess.Popen([SILT, "run"], cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            for change in range(20):
                time.sleep(pauses.random())
                before = max(log.glob("*.json"))
                run(f"UPDATE orders SET status = 's{change}' WHERE id = {change}")
                start = time.perf_counter()
                while max(log.glob("*.json")) == before:
                    assert process.poll() is None and time.perf_counter() - start < 30
                    time.sleep(0.005)
                seconds.append(time.perf_counter() - start)
                assert f"s{change}" in silt(folder, "sql", f"SELECT status FROM orders WHERE id = {change}")
        finally:
            process.terminate()
    print(f"commit to queryable: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["postgres", "mysql", "sqlite", "latency"])
    parser.add_argument("--events", type=int, default=500_000, help="a multiple of 1000, up to a million")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if part == "latency":
                time_latency(folder)
            elif part == "kafka":
                time_kafka(folder, options.events)
            else:
                kind = "postgres" if part == "dlt" else part
                url, _ = audited(kind, folder, options.events)
                time_ingest(kind, folder, options.events)
                if part == "dlt":
                    time_dlt(url, options.events)


if __name__ == "__main__":
    main()
