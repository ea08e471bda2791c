"""Times the `burst` workload's merge, and a rebuild after it, locally and on single-core executors.

$SILT names a binary with the `cluster` feature. The warehouse is a folder that all processes share.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from workloads import WORKLOADS, generate

SILT = os.environ["SILT"]
CONFIG = """warehouse = "warehouse"
sources.shop = { format = "rows", path = "inbox", op = "op", position = ["lsn"], time = "updated_at" }
tables.orders = { source = "shop", key = ["order_id"] }
"""


@contextmanager
def serving(*command: str, scratch: Path) -> Iterator[str]:
    """Keeps a process running, and gives the last word of its greeting."""
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=scratch, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()


def measure(label: str, folder: Path, scratch: Path, *command: str) -> None:
    """The bytes shuffled are the greatest size that each of Ballista's files is seen to have."""
    old = set(scratch.rglob("*"))
    start, sizes = time.perf_counter(), dict[Path, int]()
    # A child of this process would count our memory as its own.
    timed = ["time", "--format=%U %S %M", "--output=usage", *command]
    with subprocess.Popen(timed, cwd=folder, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(0.02)
            with suppress(FileNotFoundError):
                sizes.update({path: path.stat().st_size for path in scratch.rglob("*.arrow") if path not in old})
    assert process.returncode == 0, label
    user, system, peak = map(float, (folder / "usage").read_text().split())
    figures = f"{time.perf_counter() - start:6.2f} s, driver {user + system:5.2f} s of CPU and {peak / 1024:4.0f} MiB"
    print(f"{label:28} {figures}, {sum(sizes.values()) / 1e6:5.0f} MB shuffled", flush=True)


def run(label: str, prepared: Path, executors: int, *pin: str) -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as processes:
        folder, scratch = Path(name) / "project", Path(name) / "scratch"
        scratch.mkdir()
        shutil.copytree(prepared, folder, copy_function=os.link, ignore=shutil.ignore_patterns("silt.toml"))
        settings = ""
        if executors:
            scheduler = serving(SILT, "cluster", "scheduler", "--listen", "127.0.0.1:0", scratch=scratch)
            url = processes.enter_context(scheduler)
            settings = f'cluster = "{url}"\ncluster_from_rows = 1_000_000\n'
            for core in range(executors):
                executor = ["taskset", "-c", str(core), SILT, "cluster", "executor", "--scheduler", url]
                processes.enter_context(serving(*executor, scratch=scratch))
        (folder / "silt.toml").write_text(settings + CONFIG)
        for job in ["merge", "rebuild"]:
            measure(f"{job}, {label}", folder, scratch, *pin, SILT, job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies rows and events")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "silt-race")
    options = parser.parse_args()
    base = WORKLOADS["burst"]
    workload = replace(base, rows=int(base.rows * options.scale), events=int(base.events * options.scale))
    files = generate(workload, 1, options.data / f"burst-{workload.rows}-1-1")
    with tempfile.TemporaryDirectory() as name:
        prepared = Path(name)
        (prepared / "inbox").mkdir()
        (prepared / "silt.toml").write_text(CONFIG)
        for file, job in zip(files, ["sync", "ingest"], strict=True):
            shutil.copy(file, prepared / "inbox")
            subprocess.run([SILT, job], cwd=prepared, check=True, capture_output=True)
        run("local, two cores", prepared, 0)
        run("local, one core", prepared, 0, "taskset", "-c", "0")
        run("one executor", prepared, 1)
        run("two executors", prepared, 2)


if __name__ == "__main__":
    main()
