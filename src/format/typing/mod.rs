//! Giving values their types. The feed's schema rules, then inference, which never loses a digit.

mod cells;
mod infer;
mod reading;
mod scalars;
mod storable;

pub use self::cells::{Cell, Cells, CellsBuilder, Kind};
pub use self::infer::Evidence;
pub use self::reading::{Declared, Reading};
pub use self::scalars::boolean;
pub use self::storable::{for_json, storable};
