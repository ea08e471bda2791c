//! The promise as a property: whatever is delivered, in whatever order and batches, the tables equal
//! one plain replay of it.
//!
//! `SILT_SEEDS=first..end` chooses the seeds. A failure names its seed.

mod full_copies;
mod model;
mod of_fold;
mod scenario;
mod several_sources;
mod shipped_sizes;
mod through_storage;

fn seeds(by_default: u64) -> std::ops::Range<u64> {
    let chosen = std::env::var("SILT_SEEDS").ok();
    let (first, end) = chosen.as_deref().and_then(|range| range.split_once("..")).unzip();
    first.map_or(0, |first| first.parse().unwrap())..end.map_or(by_default, |end| end.parse().unwrap())
}
