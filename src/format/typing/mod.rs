//! Giving values their types. The feed's schema rules, then inference, which never loses a digit.

mod cells;
mod declared;
mod infer;
mod reading;
mod scalars;
mod storable;
mod times;

pub use self::cells::{Cell, Cells, CellsBuilder, Kind};
pub use self::declared::Declared;
pub use self::infer::Evidence;
pub use self::reading::Reading;
pub use self::scalars::{are_variable_decimals, boolean};
pub use self::storable::{for_json, storable};
pub use self::times::Parts;
