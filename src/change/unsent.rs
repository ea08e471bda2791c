//! The text in raw's `_unsent` column, which names the columns that an event did not send.
//!
//! `a,b` means that `a` and `b` were not sent. `only=a,b` means that nothing else was, which
//! covers columns that have not been seen yet. No stored column name holds `,` or `=`.

pub const ONLY: &str = "only=";

/// Whether an event with this `_unsent` text lacks `column`.
pub fn lacks(unsent: &str, column: &str) -> bool {
    let lists = |names: &str| names.split(',').any(|name| name == column);
    match unsent.strip_prefix(ONLY) {
        Some(sent) => !lists(sent),
        None => lists(unsent),
    }
}

/// The text for the same event with one more column, which it did send.
pub fn with_sent(unsent: &str, column: &str) -> String {
    if unsent.starts_with(ONLY) { format!("{unsent},{column}") } else { unsent.to_owned() }
}

/// The same text with each column name passed through `rename`.
pub fn renamed(unsent: &str, rename: impl Fn(&str) -> String) -> String {
    let (prefix, names) = unsent.strip_prefix(ONLY).map_or(("", unsent), |names| (ONLY, names));
    format!("{prefix}{}", names.split(',').map(rename).collect::<Vec<_>>().join(","))
}
