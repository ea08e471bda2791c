//! What an event does to its row.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    Insert,
    Update,
    Delete,
    /// A row as a snapshot saw it.
    Read,
    Truncate,
}

const SPELLINGS: [(Op, &[&str]); 5] = [
    (Op::Update, &["u", "update", "updated", "upsert", "modify", "modified", "replace", "merge"]),
    (Op::Insert, &["c", "i", "insert", "inserted", "create", "created"]),
    (Op::Delete, &["d", "delete", "deleted", "remove", "removed"]),
    (Op::Read, &["r", "read", "snapshot", "load"]),
    (Op::Truncate, &["t", "truncate"]),
];

impl Op {
    /// Reads any usual spelling, in any case.
    pub fn parse(word: &str) -> Option<Self> {
        let word = word.trim_ascii();
        let spelt = |spellings: &[&str]| spellings.iter().any(|known| known.eq_ignore_ascii_case(word));
        Self::from_letter(word.as_bytes())
            .or_else(|| SPELLINGS.iter().find(|(_, spellings)| spelt(spellings)).map(|(op, _)| *op))
    }

    /// The letter in raw's `_op` column.
    pub fn letter(self) -> &'static str {
        match self {
            Self::Insert => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Read => "r",
            Self::Truncate => "t",
        }
    }

    pub fn from_letter(letter: &[u8]) -> Option<Self> {
        match letter {
            b"c" => Some(Self::Insert),
            b"u" => Some(Self::Update),
            b"d" => Some(Self::Delete),
            b"r" => Some(Self::Read),
            b"t" => Some(Self::Truncate),
            _ => None,
        }
    }
}
