#!/bin/sh
# Syncs the sample shop and queries it. Set SILT to use a binary in place of `cargo run`.
set -eu
cd "$(dirname "$0")/.."

silt() {
    if [ -n "${SILT:-}" ]; then
        "$SILT" -c sample_data/silt.toml "$@"
    else
        cargo run --quiet -- -c sample_data/silt.toml "$@"
    fi
}

silt sync
for example in current_orders order_history orders_as_of; do
    echo
    cat "sql/examples/$example.sql"
    silt sql -f "sql/examples/$example.sql"
done
