//! Writing a first config from a sample of changes.
