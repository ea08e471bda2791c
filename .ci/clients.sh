#!/bin/sh
# Runs psql, JDBC and SQLAlchemy against `silt serve`. Written for Debian.
set -eu
cd "$(dirname "$0")/.."

packages="postgresql-client libpostgresql-jdbc-java default-jdk-headless openssl python3-venv"
# shellcheck disable=SC2086
if ! dpkg -s $packages >/dev/null 2>&1; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -q
    $sudo apt-get install -qy $packages
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
"$scratch/bin/pip" install -q sqlalchemy==2.1.10 'psycopg[binary]==3.3.11' psycopg2-binary
PATH="$scratch/bin:$PATH" cargo test --locked --test it interfaces::clients -- --ignored
