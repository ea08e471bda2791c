//! Running unattended: schedules, status, metrics and erasure.

mod erase;
mod metrics;
mod reload;
mod retry;
mod schedule;
#[cfg(test)]
mod simulation;
mod status;

pub use self::schedule::Scheduler;
pub use self::status::TableStatus;
