//! The integration tests, in one binary so that the library is linked once.

mod basics;
mod cluster;
mod feeds;
mod files;
mod frozen;
mod history;
mod interfaces;
mod layout;
mod live;
mod operations;
mod support;
mod tables;
