//! Running unattended: schedules, status, metrics and erasure.
