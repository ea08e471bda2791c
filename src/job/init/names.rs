//! What the names of files and folders say of the table that they hold.

use indexmap::IndexSet;

/// Words that tell of a file's place in a feed, and not of its table.
const EXPORT_WORDS: &str = "full initial load export snapshot backfill";
const CHANGE_WORDS: &str = "cdc change delta incremental insert update delete";
const OTHER_WORDS: &str = "dbo old new latest";
const NAMELESS: [&str; 2] = ["part", "data"];
const SEPARATORS: [char; 5] = ['-', '_', ' ', '(', '.'];

/// What some files are called, dates and serial numbers aside. A part that says nothing is empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Group {
    pub folder: String,
    file: String,
    /// Patterns for the folders that are called so, and for these files in them.
    folders: String,
    pattern: String,
}

impl Group {
    pub fn of(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or_default().trim_end_matches(".gz").trim_end_matches(".zst");
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem).trim_end_matches(".snappy");
        let (start, number) = stem.split_at(stem.find(|c: char| c.is_ascii_digit()).unwrap_or(stem.len()));
        let (word, gap) = start.split_at(start.trim_end_matches(SEPARATORS).len());
        let is_hex = !number.is_empty() && word.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let is_random = gap.is_empty() && (is_hex || number.contains(|c: char| c.is_alphabetic() && !"TZ".contains(c)));
        let is_telling = word.len() > 2 && !is_random && !NAMELESS.contains(&word.to_lowercase().as_str());
        let files = match (word, gap, number) {
            ("", ..) => format!("{}[0-9]*", escaped(start)),
            (_, "" | "-" | "_" | " " | " (", _) if gap.is_empty() || !number.is_empty() => {
                format!("{}{{.,[0-9],[-_ ][0-9(]}}*", escaped(word))
            }
            _ => format!("{}{}*", escaped(start), if number.is_empty() { "." } else { "[0-9]" }),
        };
        let (folder, folders) = path.split_once('/').map(|(top, _)| folder_of(top)).unwrap_or_default();
        let pattern = match (path.contains('/'), is_telling, folder) {
            (false, ..) => files,
            (true, false, _) => folders.clone(),
            (true, true, "") => format!("**/{files}"),
            (true, true, _) => format!("{folders}/**/{files}"),
        };
        let folders = if folder.is_empty() { String::new() } else { folders };
        let file = if is_telling { word.trim_end_matches("_CT") } else { "" };
        Self { folder: folder.to_owned(), file: file.to_owned(), folders, pattern }
    }

    /// For all the files that are called so, or for all in their folder.
    pub fn pattern(&self, whole_folder: bool) -> String {
        if whole_folder { self.folders.clone() } else { self.pattern.clone() }
    }

    /// A folder names the table, unless it is known to hold several.
    pub fn name(&self, folder_is_mixed: bool) -> Option<&str> {
        let names = if folder_is_mixed { [&self.file, &self.folder] } else { [&self.folder, &self.file] };
        names.into_iter().map(String::as_str).find(|name| subject(name).is_some())
    }

    pub fn is_export(&self) -> bool {
        self.has_word(EXPORT_WORDS)
    }

    pub fn is_changes(&self) -> bool {
        self.has_word(CHANGE_WORDS)
    }

    fn has_word(&self, among: &str) -> bool {
        words(&self.file).chain(words(&self.folder)).any(|word| is_among(&word, among))
    }
}

/// What a folder is called, but for a date or a random name, and a pattern for all that are called so.
fn folder_of(top: &str) -> (&str, String) {
    if top.len() >= 16 && top.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
        return ("", "*".to_owned());
    }
    let date = top.find(|c: char| c.is_ascii_digit()).filter(|_| top.bytes().filter(u8::is_ascii_digit).count() >= 4);
    let (start, pattern) = date.map_or((top, escaped(top)), |at| (&top[..at], escaped(&top[..at]) + "[0-9]*"));
    let name = start.trim_end_matches(SEPARATORS);
    (if name.len() > 2 && name.starts_with(char::is_alphabetic) && !name.contains('=') { name } else { "" }, pattern)
}

/// A comma would part the pattern, once it is one of several.
fn escaped(name: &str) -> String {
    globset::escape(name).replace(',', "[,]")
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').unwrap_or(word)
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == singular(word))
}

/// The words of a name that could be a table's: `order` for both `dbo_orders` and `full_order_export`.
fn subject(name: &str) -> Option<String> {
    let is_time = |word: &str| word.parse::<chrono::Month>().is_ok() || word.parse::<chrono::Weekday>().is_ok();
    let is_stage = |word: &str| [EXPORT_WORDS, CHANGE_WORDS, OTHER_WORDS].iter().any(|words| is_among(word, words));
    let telling = words(name).filter(|word| word.len() > 1 && !is_time(word) && !is_stage(word));
    telling.map(|word| singular(&word).to_owned()).reduce(|a, b| format!("{a}_{b}"))
}

/// Whether both names tell of a table, and not of the same.
pub fn differ(a: &str, b: &str) -> bool {
    subject(a).zip(subject(b)).is_some_and(|(a, b)| a != b)
}

/// The one name, or else the words that all have.
pub fn shared_by(names: IndexSet<String>) -> Option<String> {
    let first = names.first()?;
    let shared = words(first).filter(|word| names.iter().all(|name| words(name).any(|own| own == *word)));
    if names.len() == 1 { Some(first.clone()) } else { shared.reduce(|a, b| format!("{a}_{b}")) }
}

pub fn of_sample(sample: &str) -> String {
    let mut names = sample.rsplit('/').filter_map(|name| name.split('.').next());
    names.find(|name| name.starts_with(char::is_alphabetic)).unwrap_or("changes").to_owned()
}
