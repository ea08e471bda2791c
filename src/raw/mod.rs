//! The raw table: what it records beside its events. Ingest writes it, and merge and query read it.

mod feed_memory;
pub mod mask;
mod roles;
mod settings;
pub mod snapshots;
mod state;

pub use self::feed_memory::FeedMemory;
pub use self::roles::ROLES;
pub use self::settings::Settings;
pub use self::state::{ARRIVALS, RawState, source_fields};
