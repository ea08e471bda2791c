//! The one error type. Its message says what went wrong and where; its hint says what to do next.

use std::fmt;
use std::sync::Arc;

use datafusion::error::DataFusionError;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Failures, told apart by what the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The config or the call is wrong: correct it.
    Config,
    /// A record, file or query cannot be used: mend it and run again.
    Input,
    /// A table cannot go on until someone makes a choice, which the hint names.
    Stopped,
    /// Storage or a server failed: trying again may work.
    Storage,
    /// A file is not there, perhaps because another run has just cleaned it up.
    Missing,
    /// Another run committed first: reload and plan again.
    Conflict,
}

/// A failure, with the next step where there is one.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    /// The library's error that this one was made from.
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), hint: None, cause: None }
    }

    pub(crate) fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn stopped(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Stopped, message)
    }

    pub(crate) fn storage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Storage, message)
    }

    pub(crate) fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Adds a hint unless a more exact one is already there.
    pub(crate) fn or_hint(self, hint: impl fmt::Display) -> Self {
        if self.hint.is_some() { self } else { self.hint(hint) }
    }

    /// Puts a place, such as `file:line`, in front of the message.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What went wrong, and where.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do next.
    pub fn next_step(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.as_ref().map_or(Ok(()), |hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

impl serde::Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({ "message": self.message, "hint": self.hint }).serialize(serializer)
    }
}

/// One of our errors keeps its kind and hint when a library hands it back inside its own. Any other is of
/// the `usual` kind for its library, unless a failed read or write lies behind it.
fn from_cause(usual: ErrorKind, error: impl std::error::Error + Send + Sync + 'static) -> Error {
    let causes = || {
        std::iter::successors(Some::<&(dyn std::error::Error + 'static)>(&error), |error| {
            match error.downcast_ref::<std::io::Error>() {
                Some(io) => io.get_ref().map(|inner| inner as _),
                None => error.source(),
            }
        })
    };
    if let Some(ours) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let kind = match causes().find_map(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind) {
        // This is how decompressors report damaged data.
        Some(std::io::ErrorKind::InvalidData | std::io::ErrorKind::InvalidInput) => ErrorKind::Input,
        Some(_) => ErrorKind::Storage,
        None => usual,
    };
    Error { kind, message: error.to_string(), hint: None, cause: Some(Arc::new(error)) }
}

macro_rules! from_library {
    ($($library:ty => $kind:ident),* $(,)?) => {$(
        impl From<$library> for Error {
            fn from(error: $library) -> Self {
                from_cause(ErrorKind::$kind, error)
            }
        }
    )*};
}

from_library! {
    std::io::Error => Storage,
    serde_json::Error => Storage,
    arrow::error::ArrowError => Input,
    parquet::errors::ParquetError => Input,
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let is_out_of_memory = matches!(error.find_root(), DataFusionError::ResourcesExhausted(_));
        match from_cause(ErrorKind::Input, error) {
            error if is_out_of_memory => error.or_hint(
                "ask for fewer rows or columns, join on equal values, or raise `memory` (for a server, `--client-memory`)",
            ),
            error => error,
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// A hint that names the known word nearest to a misspelt one, or else lists them all.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&word.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(|name| distance(name)) {
        Some(name) if distance(name) <= (word.len() / 3).max(1) => format!("did you mean `{name}`?"),
        Some(_) => format!("choose from {}", known.join(", ")),
        None => "there are none to choose from".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use arrow::error::ArrowError;
    use parquet::errors::ParquetError;

    use super::*;

    #[test]
    fn only_a_failed_read_or_write_is_worth_another_try() {
        let timeout = || std::io::Error::from(std::io::ErrorKind::TimedOut);
        assert_eq!(Error::from(ArrowError::CastError("x".into())).kind(), ErrorKind::Input);
        assert_eq!(Error::from(ParquetError::General("bad footer".into())).kind(), ErrorKind::Input);
        assert_eq!(Error::from(ArrowError::from(timeout())).kind(), ErrorKind::Storage);
        assert_eq!(Error::from(ParquetError::from(timeout())).kind(), ErrorKind::Storage);
    }

    #[test]
    fn the_cause_is_kept() {
        let error = Error::from(ArrowError::DivideByZero).at("a.csv").hint("mend it");
        assert!(matches!(error.source().unwrap().downcast_ref(), Some(ArrowError::DivideByZero)));
    }
}
