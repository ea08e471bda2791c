"""What unattended running costs. $SILT names the binary; docs/performance.md has the figures.

python bench/operations.py year FOLDER [--until N]   many small syncs; run it again to go on
python bench/operations.py idle FOLDER               an idle sync over many known input files
.ci/buckets python bench/operations.py s3 FOLDER     requests per sync, and the time with latency added
.ci/buckets python bench/operations.py s3-large FOLDER   what a small batch reads of a large table
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import shutil
import socket
import socketserver
import statistics
import subprocess
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from deltalake import DeltaTable

from workloads import WORKLOADS, generate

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


def configure(folder: Path, warehouse: str = "warehouse") -> None:
    (folder / "inbox").mkdir(parents=True, exist_ok=True)
    (folder / "silt.toml").write_text(
        f'warehouse = "{warehouse}"\n'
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


class Proxy(socketserver.ThreadingTCPServer):
    """Counts the HTTP requests on their way to a server, and holds each one back."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, endpoint: str) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = urlsplit(endpoint)
        self.delay = 0.0
        self.requests: list[str] = []
        self.received: list[int] = []


class Relay(socketserver.StreamRequestHandler):
    server: Proxy
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with socket.create_connection((self.server.target.hostname, self.server.target.port or 80)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.answer, args=(upstream,), daemon=True).start()
            while first := self.rfile.readline():
                headers = list(iter(self.rfile.readline, b"\r\n"))
                length = sum(int(line[15:]) for line in headers if line.lower().startswith(b"content-length:"))
                self.server.requests.append("LIST" if b"list-type" in first else first.split()[0].decode())
                time.sleep(self.server.delay)
                upstream.sendall(b"".join([first, *headers, b"\r\n", self.rfile.read(length)]))
            with contextlib.suppress(OSError):
                upstream.shutdown(socket.SHUT_WR)

    def answer(self, upstream: socket.socket) -> None:
        try:
            while data := upstream.recv(1 << 16):
                self.server.received.append(len(data))
                self.connection.sendall(data)
            # A client that is not told would wait for its next answer until it timed out.
            self.connection.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass  # The client has ended.


def intercept() -> Proxy:
    """Sends the requests of every later `silt` through a proxy."""
    proxy = Proxy(os.environ["AWS_ENDPOINT_URL"])
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.server_address[1]}"
    return proxy


def s3_large(folder: Path) -> None:
    """The race's `trickle`: batches of 1,000 scattered events into 10 million rows."""
    workload = WORKLOADS["trickle"]
    snapshot, *batches = generate(workload, 1, folder / f"trickle-{workload.rows}-{workload.batches}-1")
    warehouse, folder = f"{os.environ['SILT_TEST_S3']}/{uuid.uuid4()}", folder / "s3"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "inbox").mkdir(parents=True)
    (folder / "silt.toml").write_text(
        f'warehouse = "{warehouse}"\ntables.orders = {{ source = "shop", key = ["order_id"] }}\n'
        'sources.shop = { format = "rows", path = "inbox", op = "op", position = ["lsn"] }\n'
    )
    shutil.copy(snapshot, folder / "inbox")
    silt(folder, "sync")
    stored = sum(DeltaTable(f"{warehouse}/current/orders").get_add_actions().column("size_bytes").to_pylist())
    proxy, times = intercept(), []
    proxy.delay = 0.03
    for batch in batches[:5]:
        shutil.copy(batch, folder / "inbox")
        times.append(timed_sync(folder))
    read = f"{sum(proxy.received) / len(times) / 1e6:.1f} MB read, of a table of {stored / 1e6:.0f} MB"
    print(
        f"each sync, 30 ms added: {statistics.mean(times):.0f} ms, {len(proxy.requests) / len(times):.0f} requests, {read}"
    )


def s3(folder: Path, syncs: int) -> None:
    """The warehouse is on the server that AWS_ENDPOINT_URL names, and the input on disk."""
    shutil.rmtree(folder / "s3", ignore_errors=True)
    folder /= "s3"
    configure(folder, f"{os.environ['SILT_TEST_S3']}/{uuid.uuid4()}")
    proxy = intercept()
    for part, delay in enumerate([0.0, 0.03]):
        proxy.delay = delay
        seen: dict[str, list[tuple[float, list[str]]]] = {"small": [], "idle": []}
        for run in range(part * syncs, (part + 1) * syncs):
            deliver(folder, run)
            for kind in seen if run % 4 == 0 else ["small"]:
                proxy.requests = []
                seen[kind].append((timed_sync(folder), proxy.requests))
        for kind, runs in seen.items():
            counts = Counter(request for _, requests in runs for request in requests)
            each = ", ".join(f"{count / len(runs):.1f} {name}" for name, count in counts.most_common())
            mean = statistics.mean(took for took, _ in runs)
            print(
                f"{kind} sync, {1000 * delay:.0f} ms added: {mean:.0f} ms, {counts.total() / len(runs):.0f} requests ({each})"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["year", "idle", "s3", "s3-large"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--until", type=int, default=10_000, help="the number of syncs that `year` stops at")
    parser.add_argument("--files", type=int, default=100_000, help="the input files for `idle`")
    parser.add_argument("--syncs", type=int, default=32, help="the syncs for each latency in `s3`")
    options = parser.parse_args()
    if options.benchmark == "year":
        year(options.folder, options.until)
    elif options.benchmark == "idle":
        idle(options.folder, options.files)
    elif options.benchmark == "s3":
        s3(options.folder, options.syncs)
    else:
        s3_large(options.folder)


if __name__ == "__main__":
    main()
