//! Which source tables a table takes.

use super::json::Json;
use super::{Channel, Deletes};
use crate::config::{TableConfig, found_name};

/// A table that reads from a source.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub table: &'a TableConfig,
    /// Its key columns, once they are known.
    pub key: Option<&'a [String]>,
    /// The source table that its events have come from so far.
    pub origin: Option<&'a str>,
    /// What those events have shown of their topic.
    pub channel: Option<&'a Channel>,
}

impl<'a> Route<'a> {
    pub fn new(table: &'a TableConfig) -> Self {
        Self { table, key: None, origin: None, channel: None }
    }

    /// Whether it takes the source table with this dotted name. Events that name none are for everyone.
    ///
    /// `orders` takes `ORDERS`, unless it has met `orders`, or it is new and another of the `routes` names `ORDERS`.
    pub fn takes(&self, origin: &str, routes: &[Self]) -> bool {
        if let Some(by_name) = &self.table.by_name {
            return origin.is_empty()
                || match self.origin.or(by_name.origin.as_deref()) {
                    Some(known) => is_same_table(known, origin),
                    None => found_name(origin, by_name.format) == self.table.name.to_lowercase(),
                };
        }
        let is_spoken_for = || match self.origin {
            Some(known) => self.names_exactly(known),
            None => routes.iter().any(|other| other.names_exactly(origin)),
        };
        let names_loosely = |wanted: &str| names(&wanted.to_lowercase(), &origin.to_lowercase()) && !is_spoken_for();
        origin.is_empty()
            || self.names_exactly(origin)
            || self.table.source_table().is_some_and(names_loosely)
            || self.table.patterns().is_some_and(|patterns| patterns.matches(origin))
    }

    pub fn names_exactly(&self, origin: &str) -> bool {
        self.table.source_table().is_some_and(|wanted| names(wanted, origin))
    }

    /// Whether a tombstone from this channel is already known to be no delete of its own.
    pub(super) fn ignores_tombstones_of(&self, other: &Channel) -> bool {
        self.channel.is_some_and(|own| {
            let topics = own.topic.as_ref().zip(other.topic.as_ref());
            (own.deletes, other.deletes) == (Deletes::Records, Deletes::Unknown)
                || (self.origin.is_some() && topics.is_some_and(|(own, other)| own != other))
        })
    }

    /// Whether a message key has all of its key columns, as far as those are known.
    pub(super) fn has_key_in(&self, key: Json<'_>) -> bool {
        let names: Vec<String> = key.fields().map(|(name, _)| name.into_owned()).collect();
        !names.is_empty() && self.key.into_iter().flatten().all(|column| self.table.lists(&names, column))
    }
}

/// Whether two names are of one source table, though one may lack its database or schema.
pub fn is_same_table(a: &str, b: &str) -> bool {
    is_within(a, b) || is_within(b, a)
}

/// Whether `short` is `long`, perhaps without its first parts.
pub fn is_within(long: &str, short: &str) -> bool {
    long.strip_suffix(short).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// `orders`, `public.orders` and `shop.orders` all name `shop.public.orders`.
fn names(wanted: &str, origin: &str) -> bool {
    let ends = origin.split_once('.').zip(origin.rsplit_once('.'));
    is_within(origin, wanted)
        || ends.is_some_and(|((database, _), (_, table))| wanted.split_once('.') == Some((database, table)))
}
