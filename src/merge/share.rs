//! Shares: the parts that a merge's keys are dealt into, so that several machines can each fold one.

use crate::change::key::Print;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub index: u32,
    pub count: u32,
}

impl Share {
    pub const ALL: Self = Self { index: 0, count: 1 };

    /// The share, out of `count`, that a key is in. Hashing spreads rising integer keys too.
    pub fn of(print: Print, count: u32) -> Self {
        Self { index: (xxhash_rust::xxh3::xxh3_64(&print.to_le_bytes()) % u64::from(count)) as u32, count }
    }

    pub fn has(self, print: Print) -> bool {
        self == Self::ALL || self == Self::of(print, self.count)
    }
}
