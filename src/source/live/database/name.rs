//! Names and text as SQL.

use crate::config::live::Server;

/// A table's name, as `table` or `schema.table`.
#[derive(Clone, PartialEq)]
pub struct Name {
    pub server: Server,
    pub schema: Option<String>,
    pub table: String,
}

impl Name {
    pub fn new(server: Server, name: &str) -> Self {
        Self::readings(server, name).next().unwrap_or(Self { server, schema: None, table: name.to_owned() })
    }

    /// Every way to read a name whose schema or table may itself have a dot, the usual one first.
    pub fn readings(server: Server, name: &str) -> impl Iterator<Item = Self> {
        let dots = name.match_indices('.').filter(move |_| server != Server::Sqlite);
        let split = dots.map(|(dot, _)| (Some(name[..dot].to_owned()), &name[dot + 1..]));
        split.chain([(None, name)]).map(move |(schema, table)| Self { server, schema, table: table.to_owned() })
    }

    pub fn quoted(&self) -> String {
        let parts = self.schema.iter().chain([&self.table]);
        parts.map(|part| identifier(self.server, part)).collect::<Vec<_>>().join(".")
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.table)
    }
}

pub fn identifier(server: Server, name: &str) -> String {
    let quote = if server == Server::Mysql { "`" } else { "\"" };
    format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
}

/// Text as SQL that means the same however the session treats backslashes.
pub fn literal(server: Server, text: &str) -> String {
    match (server, text.contains('\\')) {
        (Server::Mysql, true) => format!("_utf8mb4 X'{}'", hex::encode(text)),
        (Server::Postgres, true) => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
        _ => format!("'{}'", text.replace('\'', "''")),
    }
}
