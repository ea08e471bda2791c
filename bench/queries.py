"""Times look-ups and scans through `silt sql` and `silt serve` beside DuckDB, and runs 16 clients during merges.

Usage: SILT=path/to/silt queries.py FOLDER {load,lookups,scans,clients} [--rows N]

`load` fills FOLDER, which the others then use. Needs psycopg, duckdb, duckdb_extensions and duckdb_extension_delta.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psycopg
from duckdb_extensions import import_extension

SILT = os.environ["SILT"]
START_MS = 1_767_225_600_000
BATCHES, BATCH_EVENTS, CLIENTS = 10, 100_000, 16
CONFIG = """
warehouse = "warehouse"
sources.shop = { format = "rows", path = "inbox", op = "op", position = ["lsn"], time = "updated_at" }
tables.orders = { source = "shop", key = ["order_id"], history = true }
"""
COLUMNS = "order_id, customer_id, status, amount, email, address"
WHEN = "TIMESTAMPTZ '2026-01-01 00:08:00+00'"
VALID = f"_valid_from <= {WHEN} AND (_valid_to IS NULL OR _valid_to > {WHEN})"
DELTA = "delta_scan('warehouse/history/orders')"
# What each look-up is called, and its text for us and for DuckDB.
QUERIES = {
    "history": (
        f"SELECT {COLUMNS} FROM history.orders WHERE order_id = {{key}} ORDER BY _position",
        f"SELECT {COLUMNS} FROM {{table}} WHERE order_id = {{key}} ORDER BY _position",
    ),
    "as_of": (
        f"SELECT {COLUMNS} FROM as_of('orders', {WHEN}) WHERE order_id = {{key}}",
        f"SELECT {COLUMNS} FROM {{table}} WHERE order_id = {{key}} AND {VALID}",
    ),
}
# Queries of a whole table. Each gives one row of integers.
SCANS = {
    "few groups": "SELECT max(n) FROM (SELECT status, count(*) AS n, sum(amount) FROM {current} GROUP BY status)",
    "many groups": "SELECT count(*), max(n) FROM (SELECT email, count(*) AS n FROM {current} GROUP BY email)",
    "filter": "SELECT count(*) FROM {current} WHERE address LIKE '%abc%' AND amount > 100",
    "as_of": "SELECT count(*), sum(customer_id) FROM {as_of}",
}


def run(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_batch(number: int, rows: int) -> None:
    """Batch zero is the snapshot. The others change keys all over the table, and one event in ten is a delete."""
    changes = f"""
        SELECT (hash(i) % {rows})::BIGINT AS k, if(i % 10 = 0, 'd', 'u') AS op, i + 1 AS lsn
        FROM range({(number - 1) * BATCH_EVENTS}, {number * BATCH_EVENTS}) t(i)"""
    events = changes if number else f"SELECT i AS k, 'r' AS op, 0::BIGINT AS lsn FROM range({rows}) t(i)"
    duckdb.execute(f"""
        COPY (
            SELECT k AS order_id, (hash(k) % 1000000)::BIGINT AS customer_id,
                   ['pending', 'paid', 'shipped'][1 + (hash(k, lsn) % 3)::INT] AS status,
                   (hash(k, lsn) % 500000 * 0.01)::DECIMAL(12, 2) AS amount,
                   'user' || hash(k) % 1000000 || '@example.com' AS email,
                   substr(md5(k::VARCHAR), 1, 12) || ' Street' AS address,
                   make_timestamp_ms({START_MS} + lsn)::TIMESTAMPTZ AS updated_at, op, lsn
            FROM ({events})
        ) TO 'inbox/{number:04}.parquet'""")


def load(rows: int) -> None:
    Path("inbox").mkdir()
    Path("silt.toml").write_text(CONFIG)
    for number in range(BATCHES + 1):
        write_batch(number, rows)
        run(SILT, "sync")


@contextmanager
def served() -> Iterator[str]:
    with subprocess.Popen([SILT, "serve", "--listen", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield f"host=127.0.0.1 user=reader port={server.stderr.readline().rsplit(':')[-1]}"
        finally:
            server.terminate()


def timed(label: str, ask: Callable[[str], object], queries: list[str]) -> list[object]:
    """Prints the median time, and returns the answers."""
    answers, times = [], []
    for query in queries:
        start = time.perf_counter()
        answers.append(ask(query))
        times.append(time.perf_counter() - start)
    print(f"{label}: {statistics.median(times) * 1000:.1f} ms")
    return answers


def lookups(rows: int) -> None:
    import_extension("delta")
    duck = duckdb.connect()
    duck.execute("ATTACH 'warehouse/history/orders' AS pinned (TYPE delta, PIN_SNAPSHOT)")
    # Keys that have changed, and so have several versions in several files.
    changed = duck.execute(f"SELECT (hash(i) % {rows})::BIGINT FROM range(1, {BATCHES * BATCH_EVENTS}, 19997) t(i)")
    keys = [key for (key,) in changed.fetchall()]

    def fresh_duckdb(query: str) -> str:
        return run(sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1]).fetchall()", query)

    timed("start-up, silt sql", lambda query: run(SILT, "sql", query), ["select 1"] * 50)
    timed("start-up, DuckDB in Python", fresh_duckdb, ["select 1"] * 10)
    with served() as address, psycopg.connect(address, autocommit=True) as db:
        for name, (ours, theirs) in QUERIES.items():
            asked = [ours.format(key=key) for key in keys]
            timed(f"{name}, silt sql", lambda query: run(SILT, "sql", query), asked)
            answers = timed(f"{name}, silt serve", lambda query: db.execute(query.encode()).fetchall(), asked)
            timed(f"{name}, DuckDB process", fresh_duckdb, [theirs.format(key=key, table=DELTA) for key in keys[:10]])
            for label, table in (("latest", DELTA), ("pinned", "pinned")):
                asked = [theirs.format(key=key, table=table) for key in keys]
                assert answers == timed(f"{name}, DuckDB {label}", lambda query: duck.execute(query).fetchall(), asked)


def scans(_rows: int) -> None:
    import_extension("delta")
    ours = {"current": "orders", "as_of": f"as_of('orders', {WHEN})"}
    theirs = {"current": "delta_scan('warehouse/current/orders')", "as_of": f"(FROM {DELTA} WHERE {VALID})"}

    def silt(query: str) -> object:
        return tuple(map(int, run(SILT, "sql", "--format", "csv", query).splitlines()[1].split(",")))

    for name, query in SCANS.items():
        answers = timed(f"{name}, silt sql", silt, [query.format(**ours)] * 3)
        assert answers == timed(
            f"{name}, DuckDB", lambda sql: duckdb.execute(sql).fetchone(), [query.format(**theirs)] * 3
        )


def clients(rows: int) -> None:
    """Any failed query ends the run with its error."""
    merging = True

    def client(address: str, seed: int) -> list[float]:
        rng, times = random.Random(seed), []
        with psycopg.connect(address, autocommit=True) as db:
            while merging:
                start, key = time.perf_counter(), rng.randrange(rows)
                current = db.execute("SELECT status FROM orders WHERE order_id = %s", [key]).fetchall()
                middle = time.perf_counter()
                versions = db.execute("SELECT _is_current FROM history.orders WHERE order_id = %s", [key]).fetchall()
                assert len(current) <= 1 and versions and versions.count((True,)) <= 1
                times += [middle - start, time.perf_counter() - middle]
        return times

    first = len(list(Path("inbox").iterdir()))
    with served() as address, ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        running = [pool.submit(client, address, seed) for seed in range(CLIENTS)]
        try:
            for number in range(first, first + 5):
                write_batch(number, rows)
                run(SILT, "sync")
        finally:
            merging = False
        times = sorted(seconds for future in running for seconds in future.result())
    print(f"{CLIENTS} clients during 5 merges: {len(times)} queries in {time.perf_counter() - start:.1f} s, no error")
    print(
        f"median {statistics.median(times) * 1000:.0f} ms, 99th percentile {times[len(times) * 99 // 100] * 1000:.0f} ms"
    )


if __name__ == "__main__":
    steps = {"load": load, "lookups": lookups, "scans": scans, "clients": clients}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("step", choices=steps)
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.folder)
    steps[arguments.step](arguments.rows)
