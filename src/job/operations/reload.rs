//! Noticing that the config file has changed under `silt run`.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::Config;
use crate::{Error, Project, Result};

/// An editor may write a file in several steps, and half of a config can be a valid one that lacks its masks.
const SETTLE: Duration = Duration::from_millis(250);

pub struct ConfigFile {
    path: PathBuf,
    /// The tables that were named on the command line.
    only: Vec<String>,
    /// What it held at the last look, or why it could not be read.
    text: Result<String, String>,
}

impl ConfigFile {
    pub fn open(path: PathBuf, only: Vec<String>) -> Result<(Self, Project)> {
        let text = Config::text_of(&path)?;
        let file = Self { path, only, text: Ok(text.clone()) };
        file.project(&text).map(|project| (file, project))
    }

    fn project(&self, text: &str) -> Result<Project> {
        Project::of(Config::read(text, &self.path)?)?.only(&self.only)
    }

    /// The project that the file now gives, once for each change.
    pub fn changed(&mut self) -> Option<Result<Project>> {
        let read = || Config::text_of(&self.path).map_err(|error| error.message().to_owned());
        let text = read();
        if text == self.text {
            return None;
        }
        std::thread::sleep(SETTLE);
        if read() != text {
            return None;
        }
        self.text = text;
        Some(self.text.as_ref().map_err(Error::config).and_then(|text| self.project(text)))
    }
}
