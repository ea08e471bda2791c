//! The commands and their flags. The comments here are the help text.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Applies database change events to Delta tables, right under any delivery order
#[derive(Parser)]
#[command(name = "silt", version)]
pub struct Arguments {
    /// The config file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "silt.toml")]
    pub config: PathBuf,
    /// Print the report, or the error, as JSON on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Draw no progress bar
    #[arg(long, global = true)]
    pub no_progress: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
pub struct Tables {
    /// Act on this table only; may be repeated
    #[arg(long, value_name = "NAME")]
    pub table: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a config for a sample of changes
    #[command(after_help = "Example:\n  silt init inbox --key id --key order_lines=order_id,line")]
    Init(Init),
    /// Ingest, merge and do any upkeep that is due, once
    #[command(after_help = "Example:\n  silt sync --table orders")]
    Sync {
        #[command(flatten)]
        tables: Tables,
        /// Let a snapshot delete more rows than `max_deletes` allows
        #[arg(long)]
        accept_deletes: bool,
    },
    /// Bring a table back in line with its source by a fresh full copy, and keep its history
    #[command(after_help = "Example:\n  silt resync --table orders --from orders.csv")]
    Resync {
        /// The table to copy
        #[arg(long, value_name = "NAME")]
        table: String,
        /// A full export to copy, in place of the live source
        #[arg(long, value_name = "PATH")]
        from: Option<String>,
        /// Let the copy delete more rows than `max_deletes` allows
        #[arg(long)]
        accept_deletes: bool,
    },
    /// Append new input to the raw tables
    #[command(after_help = "Example:\n  cat events.jsonl | silt ingest --source shop -")]
    Ingest {
        #[command(flatten)]
        tables: Tables,
        /// Read this source only
        #[arg(long, value_name = "NAME")]
        source: Option<String>,
        /// Read standard input in place of the source's own input
        #[arg(value_name = "-", value_parser = ["-"], hide_possible_values = true, requires = "source")]
        stdin: Option<String>,
        /// Try the quarantined records again, in place of new input
        #[arg(long, conflicts_with = "stdin")]
        retry_rejected: bool,
        /// Take quarantined records out of quarantine for good, in place of reading new input
        #[arg(long, conflicts_with_all = ["stdin", "retry_rejected"])]
        dismiss_rejected: bool,
        /// Dismiss only the record with this id; may be repeated
        #[arg(long, value_name = "N", requires = "dismiss_rejected")]
        id: Vec<i64>,
        /// Dismiss only the records from this file; may be repeated
        #[arg(long, value_name = "FILE", requires = "dismiss_rejected")]
        input: Vec<String>,
    },
    /// Apply unapplied raw events to the current and history tables
    #[command(after_help = "Example:\n  silt merge --dry-run")]
    Merge {
        #[command(flatten)]
        tables: Tables,
        /// Count what would change, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Query the tables
    #[command(after_help = "Example:\n  silt sql \"SELECT * FROM as_of('orders', TIMESTAMP '2026-01-31 12:00:00')\"")]
    Sql(Sql),
    /// Serve read-only SQL over the PostgreSQL protocol
    #[command(
        after_help = "Clients need the password in SILT_PASSWORD, if it is set. It must be, except on loopback.\n\n\
                            Example:\n  silt serve &\n  psql -h 127.0.0.1 -p 5433 -c 'SELECT * FROM history.orders'"
    )]
    Serve(Serve),
    /// Recompute the tables from raw in plain SQL, and compare
    #[command(after_help = "Example:\n  silt verify --table orders --against orders.csv")]
    Verify {
        #[command(flatten)]
        tables: Tables,
        /// Compare with a full export of the source instead
        #[arg(long, value_name = "PATH")]
        against: Option<String>,
    },
    /// Replace the current and history tables with a fresh replay of raw
    #[command(after_help = "Example:\n  silt rebuild --table orders --drop-batch 41")]
    Rebuild {
        #[command(flatten)]
        tables: Tables,
        /// First take the events with this _batch_id out of raw
        #[arg(long, value_name = "N")]
        drop_batch: Option<i64>,
        /// After a change of `key`, what the old one was, where raw does not show it
        #[arg(long, value_name = "WAS")]
        old_key: Option<crate::OldKey>,
    },
    /// Compact, expire and vacuum now
    #[command(after_help = "Example:\n  silt maintain --retain 2d")]
    Maintain {
        #[command(flatten)]
        tables: Tables,
        /// Keep files this long after they leave a table, in place of each table's own retention
        #[arg(long, value_name = "DURATION")]
        retain: Option<humantime::Duration>,
    },
    #[command(flatten)]
    Operations(super::operations::Command),
    Triggers(super::triggers::Options),
    /// Start a process of a Ballista cluster, which takes over large work
    #[command(subcommand, after_help = "Example:\n  silt cluster scheduler &\n  silt cluster executor")]
    Cluster(super::cluster::Command),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(silt completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Init {
    /// A file, folder, pattern or bucket prefix of changes, or the URL of a database
    pub sample: String,
    /// The key, where the feed does not name it; may be repeated
    #[arg(long, value_name = "[TABLE=]COLUMNS")]
    pub key: Vec<String>,
    /// The format, where it cannot be recognised, as that of undated snapshots cannot
    #[arg(long, value_name = "NAME")]
    pub format: Option<String>,
    /// The columns of CSV files that have no header
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// Replace the config if it exists
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Sql {
    /// One or more statements; with none, a shell opens or standard input is read
    #[arg(conflicts_with = "file")]
    pub query: Option<String>,
    /// Read the statements from a file
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// How to print rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    /// In CSV, leave text that a spreadsheet would run as a formula as it is
    #[arg(long)]
    pub verbatim: bool,
}

#[derive(Args)]
pub struct Serve {
    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5433")]
    pub listen: String,
    /// A PEM certificate chain; clients must then use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Stop a query after this long
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    pub timeout: humantime::Duration,
    /// The memory for each client's queries [default: a quarter of the config's `memory`]
    #[arg(long, value_name = "SIZE")]
    pub client_memory: Option<bytesize::ByteSize>,
    /// Turn away clients beyond this many
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_clients: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
}
