use super::sample;

#[test]
fn every_command_has_an_example_and_is_completed() {
    let sandbox = sample();
    let (help, script) = (sandbox.run(&["--help"]), sandbox.run(&["completions", "bash"]));
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands: Vec<_> = listed
        .lines()
        .filter_map(|line| line[2..].split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.contains(&"serve"), "{help}");
    for command in commands {
        assert!(sandbox.run(&[command, "--help"]).contains("Example"), "{command} has no example");
        assert!(script.contains(command), "{command} is not completed");
    }
}

#[test]
fn errors_are_coloured_only_where_colour_is_wanted() {
    let sandbox = sample();
    let is_coloured = |variables: &[(&str, &str)]| {
        let mut command = sandbox.command(&["sql", "SELECT nothing"]);
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE").envs(variables.iter().copied());
        command.output().unwrap().stderr.contains(&0x1b)
    };
    assert!(is_coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!is_coloured(&[]) && !is_coloured(&[("NO_COLOR", "1")]));
}

#[test]
fn a_json_report_keeps_its_fields() {
    let report: serde_json::Value = serde_json::from_str(&sample().run(&["sync", "--json"])).unwrap();
    for field in
        ["/tables/1/table", "/tables/1/read", "/tables/1/error", "/unrouted", "/rejected", "/notes", "/seconds"]
    {
        assert!(report.pointer(field).is_some(), "{field} is not in {report}");
    }
}
