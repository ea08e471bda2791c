//! The integration tests, in one binary so that the library is linked once.

mod basics;
mod cluster;
mod databases;
mod drift;
mod feeds;
mod files;
mod frozen;
mod history;
mod interfaces;
mod layout;
mod live;
mod operations;
mod recovery;
mod resync;
mod shards;
mod snapshots;
mod support;
mod tables;
mod timeline;
mod types;
