//! The examples in the README and in `docs/`.

use toml::{Table, Value};

use super::sample;
use crate::support::{Sandbox, project_file};

/// Each fenced block in this language, with the name of its page.
fn examples(language: &str) -> Vec<(String, String)> {
    let pages = project_file("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut found = Vec::new();
    for page in pages.chain([project_file("README.md")]).filter(|page| page.extension() == Some("md".as_ref())) {
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        let wanted = blocks.filter(|(own, _)| *own == language);
        found.extend(wanted.map(|(_, code)| (page.display().to_string(), code.to_owned())));
    }
    assert!(!found.is_empty(), "there is no {language} example");
    found
}

fn section<'a>(table: &'a mut Table, name: &str) -> &'a mut Table {
    table.entry(name).or_insert(Value::Table(Table::new())).as_table_mut().unwrap()
}

/// Adds what an excerpt leaves out. The warehouse becomes a folder, so that no bucket is reached for.
fn completed(example: &str) -> Table {
    let mut config: Table = example.replace("${", "{").parse().unwrap();
    config.insert("warehouse".into(), "warehouse".into());
    let sources = section(&mut config, "sources");
    if sources.is_empty() {
        section(sources, "shop").insert("format".into(), "rows".into());
    }
    let source = sources.keys().next().unwrap().clone();
    section(&mut config, "defaults").entry("source").or_insert(source.into());
    section(section(&mut config, "tables"), "orders");
    config
}

#[test]
fn every_toml_example_is_a_valid_config() {
    for (page, example) in examples("toml") {
        if example.contains("df://") && !cfg!(feature = "cluster") {
            continue;
        }
        let sandbox = Sandbox::debezium("");
        sandbox.write("silt.toml", completed(&example).to_string());
        if let Err(error) = siltline::Project::open(sandbox.path("silt.toml")) {
            panic!("{page}:\n{example}\n{error}");
        }
    }
}

#[test]
fn every_sql_example_runs_on_the_sample() {
    let scripts = examples("sh");
    let in_commands = scripts.iter().flat_map(|(_, script)| script.lines()).filter_map(|line| {
        let (command, rest) = line.split_once('"')?;
        (command.contains(" sql ") || command.starts_with("psql ")).then_some(rest.rsplit_once('"')?.0.to_owned())
    });
    let sandbox = sample();
    // With one bad record, the sample has a rejected table too.
    let config = std::fs::read_to_string(sandbox.path("silt.toml")).unwrap();
    sandbox.write("silt.toml", config.replace("[sources.shop]", "[sources.shop]\non_error = 'quarantine'"));
    sandbox.write("inbox/bad.jsonl", "not JSON\n");
    sandbox.run(&["sync"]);
    for query in examples("sql").into_iter().map(|(_, query)| query).chain(in_commands) {
        sandbox.run(&["sql", "--", &query]);
    }
}
