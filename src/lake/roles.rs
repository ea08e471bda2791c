//! What the owner of a lake's tables says of their columns, so that files can be laid out to suit it.

#[derive(Clone, Copy)]
pub struct Roles {
    /// Picks the columns that the owner adds to each row. They always have statistics.
    pub is_bookkeeping: fn(&str) -> bool,
    /// A column that nobody filters by, whose statistics would be wasted.
    pub undescribed: Option<&'static str>,
    /// Files in which this column is null throughout are never merged with other files.
    pub apart_if_null: Option<&'static str>,
    /// An integer column that rises with time. Files are rewritten in its order, so that it still prunes.
    pub sequence: Option<&'static str>,
}

impl Roles {
    pub const NONE: Self = Self { is_bookkeeping: |_| false, undescribed: None, apart_if_null: None, sequence: None };
}
