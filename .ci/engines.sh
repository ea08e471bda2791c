#!/bin/sh
# Has DuckDB, Polars, deltalake and Sail read our tables. Set SILT to use a binary that is already built.
set -eu
cd "$(dirname "$0")/.."

if [ -z "${SILT:-}" ]; then
    cargo build --locked
    SILT=$(realpath "${CARGO_TARGET_DIR:-target}/debug/silt")
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
"$scratch/bin/pip" install -q duckdb==1.5.5 duckdb_extensions==1.5.5 duckdb_extension_delta==1.5.5 pytz \
    polars==2.2.0 deltalake==1.8.0 pyarrow pysail==0.7.2 pyspark-client==4.1.3
SILT=$SILT RUST_LOG=error "$scratch/bin/python" tests/it/interfaces/programs/engines.py duckdb polars deltalake sail
