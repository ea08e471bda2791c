"""One night's comparison in DuckDB's SQL, on its own file or on DuckLake. `nightly.py` runs it.

The peer keeps only the history, with a hash of each version. So a night reads the export once, reads
three columns of the history, and writes only what differs.
"""

from __future__ import annotations

import sys
from pathlib import Path

import duckdb

from workloads import COLUMNS


def connect(kind: str) -> duckdb.DuckDBPyConnection:
    if kind == "duckdb":
        return duckdb.connect("warehouse/shop.duckdb")
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    if not Path("warehouse/catalog.duckdb").exists():
        from duckdb_extensions import import_extension

        import_extension("ducklake")
    db.execute("LOAD ducklake; ATTACH 'ducklake:warehouse/catalog.duckdb' AS lake; USE lake")
    return db


def apply(db: duckdb.DuckDBPyConnection, export: Path) -> None:
    day = f"DATE '{export.stem.removeprefix('orders_')}'"
    tonight = f"SELECT *, hash({', '.join(COLUMNS)}) AS row_hash FROM '{export}'"
    if ("orders",) not in db.execute("SHOW TABLES").fetchall():
        db.execute(f"CREATE TABLE orders AS SELECT *, {day} AS valid_from, NULL::DATE AS valid_to FROM ({tonight})")
        return
    db.execute(f"""
        CREATE TEMP TABLE changed AS
        SELECT new.*, old.order_id AS closes
        FROM ({tonight}) new
        FULL JOIN (SELECT order_id, row_hash FROM orders WHERE valid_to IS NULL) old ON new.order_id = old.order_id
        WHERE new.row_hash IS DISTINCT FROM old.row_hash;
        BEGIN;
        UPDATE orders SET valid_to = {day} WHERE valid_to IS NULL AND order_id IN (SELECT closes FROM changed);
        INSERT INTO orders SELECT * EXCLUDE (closes), {day}, NULL FROM changed WHERE order_id IS NOT NULL;
        COMMIT""")


def main() -> None:
    kind, action, argument = sys.argv[1:]
    with connect(kind) as db:
        db.execute("SET enable_progress_bar = false")
        if action == "apply":
            apply(db, Path(argument))
        else:
            print(*db.execute(argument).fetchall()[0])


if __name__ == "__main__":
    main()
