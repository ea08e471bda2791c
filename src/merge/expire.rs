//! Shrinking old raw events to each key's latest state, for `retain_raw`.
