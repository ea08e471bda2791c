//! The vocabulary that every stage shares: operations, positions, keys, times and types.

pub mod bytes;
pub mod columns;
pub mod key;
pub mod number;
mod operation;
pub mod position;
pub mod time;
pub mod types;
pub mod unsent;

pub use operation::Op;
