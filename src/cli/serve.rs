//! `silt serve`.

use std::net::{SocketAddr, ToSocketAddrs};

use super::arguments::Serve;
use crate::query::serve::{Options, serve};
use crate::{Error, Project, Result};

pub fn run(project: &Project, flags: &Serve) -> Result<()> {
    let listen = flags.listen.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()).ok_or_else(|| {
        Error::config(format!("`{}` is not an address with a port", flags.listen))
            .hint("write one such as 127.0.0.1:5433")
    })?;
    let options = Options {
        listen,
        password: std::env::var_os("SILT_PASSWORD").map(|password| password.to_string_lossy().into_owned()),
        tls: flags.tls_cert.clone().zip(flags.tls_key.clone()),
        timeout: *flags.timeout,
        memory_bytes: flags.client_memory.map_or(project.config().memory_bytes() / 4, |size| size.as_u64() as usize),
        clients_max: flags.max_clients.into(),
    };
    let announce = |address: SocketAddr| {
        eprintln!("listening on {address}");
        if !address.ip().is_loopback() && flags.tls_cert.is_none() {
            eprintln!("note: queries and rows cross the network in the clear; `--tls-cert` encrypts them");
        }
    };
    // A client's limits of memory and time hold only on this machine.
    serve(&project.clone().with_cluster(None).session()?, options, announce)
}
