//! Carrying an error from an executor to the driver. Ballista passes on only text, which it escapes.

use datafusion::error::DataFusionError;

use crate::{Error, ErrorKind};

const MARK: &str = "silt-error-";
const KINDS: [ErrorKind; 6] = [
    ErrorKind::Storage,
    ErrorKind::Config,
    ErrorKind::Input,
    ErrorKind::Stopped,
    ErrorKind::Missing,
    ErrorKind::Conflict,
];

/// Ballista tries a task again after an I/O error, and only then.
pub fn pack(error: &Error) -> DataFusionError {
    let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or_default();
    let text =
        format!("{MARK}{}", hex::encode(serde_json::json!([kind, error.message(), error.next_step()]).to_string()));
    match error.kind() {
        ErrorKind::Storage => DataFusionError::IoError(std::io::Error::other(text)),
        _ => DataFusionError::Execution(text),
    }
}

/// The error that an executor packed, if the failure came from one.
pub fn unpack(failure: &DataFusionError) -> Option<Error> {
    let text = failure.to_string();
    let digits = text.split_once(MARK)?.1.split(|c: char| !c.is_ascii_hexdigit()).next()?;
    let (kind, message, hint): (usize, String, Option<String>) =
        serde_json::from_slice(&hex::decode(digits).ok()?).ok()?;
    let error = match *KINDS.get(kind)? {
        kind @ (ErrorKind::Storage | ErrorKind::Missing) => Error::new(kind, message).at("on an executor"),
        kind => Error::new(kind, message),
    };
    let by_default = "check that every executor can read and write the warehouse, with its own credentials";
    Some(error.hint(hint.as_deref().unwrap_or(by_default)))
}

/// Whether rows broke off on their way between executors, which Ballista reports as bad Arrow data.
pub fn is_broken_shuffle(failure: &DataFusionError) -> bool {
    failure.to_string().contains("IpcError")
}
