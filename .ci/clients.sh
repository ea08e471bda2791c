#!/usr/bin/env bash
# Runs psql, JDBC and SQLAlchemy against `silt serve`. Written for Debian.
set -eu
cd "$(dirname "$0")/.."
. .ci/servers.sh

apt_install postgresql-client libpostgresql-jdbc-java default-jdk-headless openssl python3-venv

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch"
"$scratch/bin/pip" install -q sqlalchemy==2.1.10 'psycopg[binary]==3.3.11' psycopg2-binary
PATH="$scratch/bin:$PATH" cargo test --locked --test it interfaces::clients -- --ignored
