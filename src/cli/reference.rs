//! Generates the table of flags in docs/configuration.md.

use super::definition;

const START: &str = "| Flag | Default | Meaning |\n|---|---|---|\n";

#[test]
fn the_table_of_flags_is_current() {
    let mut table = String::new();
    for flag in definition().get_arguments().filter(|flag| flag.get_help_heading().is_none()) {
        let default =
            flag.get_default_values().first().map(|value| format!("`{}`", value.display()));
        let choices = flag.get_possible_values();
        let choices: Vec<_> =
            choices.iter().map(|choice| format!("`{}`", choice.get_name())).collect();
        let choices = match flag.get_action().takes_values() && !choices.is_empty() {
            true => format!(" ({})", choices.join(", ")),
            false => String::new(),
        };
        let (name, help) = (flag.get_long().unwrap(), flag.get_help().unwrap());
        table += &format!("| `--{name}` | {} | {help}{choices} |\n", default.unwrap_or_default());
    }
    support::golden::check_table("docs/configuration.md", START, &table);
}

#[test]
fn the_definition_is_consistent() {
    definition().debug_assert();
}
