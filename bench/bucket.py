"""What a sync costs on a bucket that is 30 ms away, in requests and in round trips. Run it as `bench/run bucket`.

The warehouse is on the S3 server that AWS_ENDPOINT_URL and SILT_TEST_S3 name, and the input on disk. Every sync is
a new process, and a figure is the mean of several, so that upkeep counts. The peers stay warm between batches, keep
no raw table, and in DuckLake's case have their catalog on the local disk.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from engines import ENGINES
from race import INTERPRETER, answers, expected
from relay import Relay
from workloads import EPOCH_MS, WORKLOADS, Workload, generate

DELAY_S = 0.03
EVENTS_PER_TABLE = 10
# The most requests and round trips, at the default sizes.
TARGETS = {"nothing new": (8, 6), "events for one": (40, 15), "events for each": (3000, 200), "silt": (100, 20)}
TIMES_THE_FASTER_PEER = 2


@dataclass
class Cost:
    """The sum of some runs."""

    runs: int = 0
    seconds: float = 0
    bytes_read: int = 0
    requests: Counter[str] = field(default_factory=Counter)

    def measure(self, relay: Relay, run: Callable[[], object]) -> None:
        relay.requests, relay.received, relay.delay_s = [], [], DELAY_S
        start = time.perf_counter()
        run()
        self.seconds += time.perf_counter() - start
        relay.delay_s = 0
        self.runs += 1
        self.bytes_read += sum(relay.received)
        self.requests.update(relay.requests)

    def report(self, title: str, target: tuple[int, int] | None) -> bool:
        """Prints the mean, and says whether it is within the target."""
        requests, seconds = self.requests.total() / self.runs, self.seconds / self.runs
        is_met = target is None or (requests <= target[0] and seconds / DELAY_S <= target[1])
        kinds = ", ".join(f"{count / self.runs:.0f} {name}" for name, count in self.requests.most_common())
        verdict = f"; {'met' if is_met else 'MISSED'} {target[0]} and {target[1]}" if target else ""
        print(
            f"{title}: {requests:.0f} requests ({kinds}) in {seconds / DELAY_S:.0f} round trips,"
            f" {seconds:.2f} s, {self.bytes_read / self.runs / 1e6:.1f} MB read{verdict}",
            flush=True,
        )
        return is_met


def new_place() -> str:
    return f"{os.environ['SILT_TEST_S3']}/{uuid.uuid4()}"


def update(table: str, key: int, lsn: int) -> str:
    source = {"connector": "postgresql", "db": "shop", "schema": "public", "table": table}
    source_at = source | {"lsn": lsn, "txId": lsn, "ts_ms": EPOCH_MS + lsn}
    return json.dumps({"op": "u", "before": None, "after": {"id": key, "status": f"s{lsn}"}, "source": source_at})


def many_tables(relay: Relay, folder: Path, count: int) -> bool:
    """One Debezium feed for many small tables with history."""
    names, inbox = [f"t{number}" for number in range(count)], folder / "inbox"
    inbox.mkdir()
    (folder / "silt.toml").write_text(
        f'warehouse = "{new_place()}"\nsources.shop = {{ format = "debezium", path = "inbox" }}\n'
        'defaults = { source = "shop", key = ["id"], history = true }\n'
        + "".join(f"[tables.{name}]\n" for name in names)
    )

    def silt(*words: str) -> str:
        return subprocess.run([os.environ["SILT"], *words], cwd=folder, check=True, capture_output=True).stdout.decode()

    def deliver(tables: list[str]) -> None:
        number = len(list(inbox.iterdir())) + 1
        lines = [update(name, key, 100 * number + key) for name in tables for key in range(EVENTS_PER_TABLE)]
        (inbox / f"{number:04}.jsonl").write_text("\n".join(lines) + "\n")

    for _ in range(4):
        deliver(names)
        silt("sync")
    verdicts = []
    for title, tables in {"nothing new": [], "events for one": names[:1], "events for each": names}.items():
        cost = Cost()
        for _ in range(3):
            if tables:
                deliver(tables)
            cost.measure(relay, partial(silt, "sync"))
        verdicts.append(cost.report(f"{count} tables, {title}", TARGETS[title]))
    versions = json.loads(silt("sql", "--format", "jsonl", "SELECT count(*) AS n FROM history.t0"))["n"]
    if versions != EVENTS_PER_TABLE * len(list(inbox.iterdir())):
        sys.exit(f"history.t0 has {versions} rows, which is WRONG")
    return all(verdicts)


def serve(name: str, workload: Workload, folder: Path) -> None:
    """Runs one engine in this process. Each line of input is a step and a file, and gets a line in reply."""
    engine = ENGINES[name](workload, folder, new_place())
    for line in sys.stdin:
        step, file = json.loads(line)
        reply = answers(workload, engine.query) if step == "answers" else getattr(engine, step)(Path(file))
        print(json.dumps(reply), flush=True)
    os._exit(0)


def large_table(relay: Relay, folder: Path, name: str, workload: Workload, files: list[Path]) -> Cost:
    command = [INTERPRETER.get(name, sys.executable), "-W", "ignore", *sys.argv, "--serve", name, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def ask(step: str, file: Path) -> Any:
            assert child.stdin and child.stdout
            print(json.dumps([step, str(file)]), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline() or sys.exit(f"{name} failed"))

        ask("stage", files[0])
        ask("load", files[0])
        cost = Cost()
        for batch in files[1:]:
            ask("stage", batch)
            cost.measure(relay, partial(ask, "apply", batch))
        if ask("answers", files[0]) != expected(workload, files):
            sys.exit(f"{name}'s table is WRONG")
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", type=int, default=200, help="the number of small tables; 0 leaves them out")
    parser.add_argument("--engines", default="silt,delta-rs,ducklake", help="those that get the large table")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--batches", type=int, default=20)
    parser.add_argument("--text-key", action="store_true", help="key the large table by a UUID")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "silt-race")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    workload = replace(WORKLOADS["trickle"], rows=options.rows, batches=options.batches, text_key=options.text_key)
    if options.serve:
        serve(options.serve[0], workload, Path(options.serve[1]))

    relay = Relay(os.environ["AWS_ENDPOINT_URL"])
    os.environ["AWS_ENDPOINT_URL"] = relay.url
    verdicts, seconds = [], {}
    if options.tables:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(many_tables(relay, Path(folder), options.tables))
    title = f"{workload.events:,} scattered events into {workload.rows:,} rows"
    data = options.data / f"bucket-{workload.rows}-{workload.batches}-{'uuid' if workload.text_key else 'serial'}"
    for name in filter(None, options.engines.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            cost = large_table(relay, Path(folder), name, workload, generate(workload, 1, data))
        verdicts.append(cost.report(f"{title}, {name}", TARGETS.get(name)))
        seconds[name] = cost.seconds
    if (own := seconds.pop("silt", None)) and seconds:
        ratio = min(seconds.values()) / own
        verdicts.append(ratio >= TIMES_THE_FASTER_PEER)
        print(f"silt is {ratio:.1f}x the faster peer; {'met' if verdicts[-1] else 'MISSED'} {TIMES_THE_FASTER_PEER}x")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
