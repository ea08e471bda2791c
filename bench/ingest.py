"""Times `silt ingest` for each format and file type, and prints a Markdown table."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

START_MS = 1_767_225_600_000
COLUMNS = "id,customer,status,qty,total"
VALUES = "@id,customer @id,paid,@qty,@qty.25"
ROW = '{"id":@id,"customer":"customer @id","status":"paid","qty":@qty,"total":@qty.25}'
WAL2JSON = ",".join(
    f'{{"name":"{name}","type":"{kind}","value":{value}}}'
    for name, kind, value in [
        ("id", "integer", "@id"),
        ("customer", "text", '"customer @id"'),
        ("status", "text", '"paid"'),
        ("qty", "integer", "@qty"),
        ("total", "numeric(12,2)", "@qty.25"),
    ]
)
ITEM = '{"id":{"N":"@id"},"customer":{"S":"customer @id"},"status":{"S":"paid"},"qty":{"N":"@qty"},"total":{"N":"@qty.25"}}'
WHEN = "2026-01-01 10:00:00"
ORDERED = 'op = "op"\nposition = ["lsn"]'


@dataclass(frozen=True)
class Case:
    """`@id`, `@qty`, `@hex` and `@ms` in the record stand for values that follow the event's number."""

    format: str
    file: str
    record: str
    header: str = ""
    settings: str = ""


DEBEZIUM = (
    f'{{"before":null,"after":{ROW},"source":{{"version":"3.0.0.Final","connector":"postgresql","name":"shop",'
    '"ts_ms":@ms,"snapshot":"false","db":"shop","sequence":"[\\"@id\\",\\"@id\\"]","schema":"public",'
    '"table":"orders","txId":@id,"lsn":@id,"xmin":null},"op":"c","ts_ms":@ms,"transaction":null}'
)
CASES = [
    *(Case("debezium", file, DEBEZIUM) for file in ("a.jsonl", "a.jsonl.gz", "a.jsonl.zst")),
    Case("rows", "a.jsonl", '{"op":"c","lsn":@id,' + ROW[1:], settings=ORDERED),
    *(Case("rows", file, f"c,@id,{VALUES}", f"op,lsn,{COLUMNS}", ORDERED) for file in ("a.csv", "a.parquet", "a.avro")),
    Case("snapshot", "a.csv", VALUES, COLUMNS),
    Case(
        "audit",
        "a.jsonl",
        f'{{"id":@id,"table_name":"orders","operation":"INSERT","data":{ROW},"changed_at":"{WHEN}"}}',
    ),
    Case(
        "sqlserver",
        "a.csv",
        f"0x@hex,NULL,0x@hex,2,0x1F,{VALUES},1",
        f"__$start_lsn,__$end_lsn,__$seqval,__$operation,__$update_mask,{COLUMNS},__$command_id",
    ),
    Case("dms", "20260101-100000000.csv", f"I,{VALUES}", f"Op,{COLUMNS}"),
    Case(
        "dms",
        "a.jsonl",
        f'{{"data":{ROW},"metadata":{{"timestamp":"2026-01-01T10:00:00.123456Z","record-type":"data","operation":"insert",'
        '"partition-key-type":"schema-table","schema-name":"shop","table-name":"orders","transaction-id":@id}}',
    ),
    Case(
        "datastream",
        "a.jsonl",
        '{"uuid":"@hex","read_timestamp":@ms,"source_timestamp":@ms,"object":"shop_orders","read_method":"mysql-cdc-binlog",'
        '"sort_keys":[@ms,"mysql-bin.000014",@id],"source_metadata":{"table":"orders","database":"shop",'
        f'"primary_keys":["id"],"change_type":"INSERT","is_deleted":false}},"payload":{ROW}}}',
    ),
    Case(
        "dynamodb",
        "a.jsonl",
        '{"eventID":"@hex","eventName":"INSERT","eventSource":"aws:dynamodb","dynamodb":{"ApproximateCreationDateTime":@ms,'
        f'"Keys":{{"id":{{"N":"@id"}}}},"NewImage":{ITEM},"SequenceNumber":"1000000000@ms","StreamViewType":"NEW_IMAGE"}}}}',
    ),
    Case(
        "mongodb",
        "a.jsonl",
        '{"_id":{"_data":"82@hex@hex@hex"},"operationType":"insert","clusterTime":{"$timestamp":{"t":1767225600,"i":@id}},'
        f'"ns":{{"db":"shop","coll":"orders"}},"documentKey":{{"_id":@id}},"fullDocument":{{"_id":@id,{ROW[1:]}}}',
    ),
    Case(
        "cosmos", "a.jsonl", f'{{"current":{ROW},"metadata":{{"operationType":"create","lsn":@id,"crts":1767225600}}}}'
    ),
    Case(
        "wal2json",
        "a.jsonl",
        f'{{"action":"I","timestamp":"{WHEN}+00","lsn":"0/@hex","schema":"public","table":"orders","columns":[{WAL2JSON}]}}',
        '{"action":"B","lsn":"1/0"}',
    ),
    Case("fabric", f"{1:020}.csv", f"{VALUES},0", f"{COLUMNS},__rowMarker__"),
    Case(
        "delta-cdf",
        "a.csv",
        f"{VALUES},insert,@qty,{WHEN}",
        f"{COLUMNS},_change_type,_commit_version,_commit_timestamp",
    ),
    Case("airbyte", "a.csv", f"{VALUES},@id,{WHEN},", f"{COLUMNS},_ab_cdc_lsn,_ab_cdc_updated_at,_ab_cdc_deleted_at"),
    Case("fivetran", "a.csv", f"{VALUES},false,{WHEN}", f"{COLUMNS},_fivetran_deleted,_fivetran_synced"),
    Case(
        "snowflake",
        "a.csv",
        f"{VALUES},INSERT,false,@hex",
        f"{COLUMNS},METADATA$ACTION,METADATA$ISUPDATE,METADATA$ROW_ID",
    ),
]


def long(value: int) -> bytes:
    """Avro's encoding of an integer that is not negative."""
    value, out = value * 2, bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def write_avro(path: Path, events: int) -> None:
    def sized(data: bytes) -> bytes:
        return long(len(data)) + data

    total = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}
    types = {
        "op": "string",
        "lsn": "long",
        "id": "long",
        "customer": "string",
        "status": "string",
        "qty": "int",
        "total": total,
    }
    schema = {"type": "record", "name": "row", "fields": [{"name": name, "type": kind} for name, kind in types.items()]}
    tails = [sized(b"paid") + long(qty) + sized((qty * 100 + 25).to_bytes(2, "big")) for qty in range(100)]
    with path.open("wb") as file:
        file.write(b"Obj\x01\x02" + sized(b"avro.schema") + sized(json.dumps(schema).encode()) + bytes(17))
        for start in range(0, events, 1000):
            numbers = range(start, min(start + 1000, events))
            block = b"".join(b"\x02c" + long(n) * 2 + sized(b"customer %d" % n) + tails[n % 100] for n in numbers)
            file.write(long(len(numbers)) + sized(block) + bytes(16))


def write(case: Case, path: Path, events: int) -> None:
    if path.suffix == ".avro":
        return write_avro(path, events)
    values = {"@id": "n", "@qty": "n % 100", "@hex": "printf('%020X', n)", "@ms": f"{START_MS} + n"}
    line = f"'{case.record}'"
    for name, value in values.items():
        line = line.replace(name, f"' || ({value}) || '")
    header = f"SELECT '{case.header}' UNION ALL " if case.header else ""
    text = path.with_suffix(".csv") if path.suffix == ".parquet" else path
    duckdb.sql(
        f"COPY ({header} SELECT {line} FROM range({events}) t(n)) TO '{text}' (FORMAT csv, HEADER false, QUOTE '')"
    )
    if text != path:
        duckdb.sql(f"COPY (FROM '{text}') TO '{path}'")
        text.unlink()
    return None


def measure(case: Case, events: int, repeats: int) -> tuple[float, float, float]:
    """The least seconds, and the megabytes of input and of peak memory."""
    silt = os.environ.get("SILT", "silt")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(case, folder / case.file, events)
        (folder / "silt.toml").write_text(
            f'warehouse = "warehouse"\n[sources.shop]\nformat = "{case.format}"\npath = "{case.file}"\n{case.settings}\n'
            '[tables.orders]\nsource = "shop"\nkey = ["id"]\n'
        )
        runs = []
        for _ in range(repeats):
            shutil.rmtree(folder / "warehouse", ignore_errors=True)
            start = time.perf_counter()
            # A child of this process would count our memory as its own.
            timed = ["time", "--format=%M", "--output=peak", silt, "ingest"]
            subprocess.run(timed, cwd=folder, check=True, capture_output=True)
            runs.append((time.perf_counter() - start, int((folder / "peak").read_text()) / 1024))
        count = [silt, "sql", "--format", "jsonl", "SELECT count(id) AS n FROM raw.orders"]
        assert json.loads(subprocess.check_output(count, cwd=folder))["n"] == events, case
        return min(runs)[0], (folder / case.file).stat().st_size / 1e6, max(peak for _, peak in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", default=[case.format for case in CASES])
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    titles = ["Format", "File", *(f"{events:,} events" for events in options.events), "MB/s"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for case in (case for case in CASES if case.format in options.formats):
        runs = [measure(case, events, options.repeats) for events in options.events]
        cells = " | ".join(f"{seconds * 1000:.0f} ms, {peak:.0f} MiB" for seconds, _, peak in runs)
        print(
            f"| `{case.format}` | {case.file.split('.', 1)[1]} | {cells} | {runs[-1][1] / runs[-1][0]:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
