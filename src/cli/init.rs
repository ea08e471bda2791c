//! `silt init`.

use std::path::Path;

use super::arguments::Init;
use super::output;
use crate::Result;
use crate::job::init::{Options, init};

pub fn run(flags: &Init, config: &Path, json: bool) -> Result<()> {
    let options = Options {
        sample: &flags.sample,
        format: flags.format.as_deref(),
        keys: &flags.key,
        columns: &flags.columns,
        overwrite: flags.force,
    };
    let outline = init(config, &options)?;
    if json {
        return output::write(format!("{}\n", serde_json::json!(outline)).as_bytes()).map(drop);
    }
    eprintln!("wrote {} for `{}` input", config.display(), outline.format);
    for table in &outline.tables {
        let caution = table.key_basis.caution().map(|caution| format!(" ({caution})")).unwrap_or_default();
        eprintln!("{}: key {:?}{caution}", table.name, table.key);
        for hint in &table.needs_types {
            eprintln!("  {:?} may need `types`: it looks like {}", hint.column, hint.looks_like);
        }
    }
    outline.notes.iter().for_each(|note| eprintln!("note: {note}"));
    eprintln!("next: read it over, then run `silt sync`");
    Ok(())
}
