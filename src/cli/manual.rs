//! The manual: one page for the program and all of its commands.

use clap::{Arg, Command};
use roff::{Inline, Roff, bold, italic, roman};

use super::{definition, variable};

const NAME: &str = env!("CARGO_PKG_NAME");

const VARIABLES: &[(&str, &str)] = &[
    ("NODE_NAME", "In Kubernetes, the node whose pods the workload collector names."),
    ("POD_NAMESPACE, POD_NAME", "In a sidecar, its own pod."),
];

const SIGNALS: &[(&str, &str)] = &[
    ("SIGTERM, SIGINT", "Stop."),
    ("SIGUSR1", "Let go of every device, so that a GPU can be reset. HTTP still answers."),
    ("SIGUSR2", "Go on after SIGUSR1."),
];

const EXAMPLES: &[(&str, &str)] = &[
    ("cuda-exporter --demo --once", "Print one scrape of the built-in recording. Needs no GPU."),
    ("cuda-exporter --web.listen-address=127.0.0.1:10075", "Serve this host alone."),
    ("CUDA_VISIBLE_DEVICES=$(cuda-exporter devices --fastest) ./train", "Use the fastest GPU."),
];

pub fn page() -> String {
    let program = definition();
    let mut page = Roff::new();
    let source = format!("{NAME} {}", env!("CARGO_PKG_VERSION"));
    // The pair of quotes is an empty date, so that a build always gives the same page.
    page.control("TH", [&NAME.to_uppercase(), "1", "\"\"", &source]);
    // A flag that is split over two lines cannot be searched for or copied.
    page.control("nh", []).control("ad", ["l"]);

    page.control("SH", ["NAME"]).text([roman(format!("{NAME} - {}", about(&program)))]);
    page.control("SH", ["SYNOPSIS"]).text([bold(NAME), roman(" [OPTIONS] [COMMAND]")]);
    page.control("SH", ["DESCRIPTION"]);
    let description = program.get_long_about().map(ToString::to_string).unwrap_or_default();
    for paragraph in description.split("\n\n") {
        page.control("PP", []).text([roman(paragraph)]);
    }

    page.control("SH", ["COMMANDS"]);
    for command in program.get_subcommands() {
        describe_command(&mut page, command);
    }
    describe_options(&mut page, &program);

    for (heading, entries) in
        [("ENVIRONMENT", VARIABLES), ("SIGNALS", SIGNALS), ("EXAMPLES", EXAMPLES)]
    {
        page.control("SH", [heading]);
        for &(term, meaning) in entries {
            page.control("TP", []).text([bold(term)]).text([roman(meaning)]);
        }
    }
    page.control("SH", ["SEE ALSO"]).text([bold("nvidia-smi"), roman("(1)")]);
    page.render()
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

fn describe_command(page: &mut Roff, command: &Command) {
    let mut usage = vec![bold(format!("{NAME} {}", command.get_name()))];
    for argument in command.get_arguments() {
        let (open, close) = if argument.is_required_set() { (" ", "") } else { (" [", "]") };
        usage.extend([vec![roman(open)], spelling(argument), vec![roman(close)]].concat());
    }
    page.control("TP", []).text(usage).text([roman(about(command) + ".")]).control("RS", []);
    for argument in command.get_arguments() {
        describe_argument(page, argument);
    }
    page.control("RE", []);
}

fn describe_options(page: &mut Roff, program: &Command) {
    page.control("SH", ["OPTIONS"]).text([roman(
        "Each can stand before or after a command, and has a variable. A flag beats its variable, \
         and an empty variable is ignored. A duration needs a unit, as in 500ms or 1h.",
    )]);
    page.control("TP", []).text([bold("-h, --help")]).text([roman("Print the help.")]);
    page.control("TP", []).text([bold("-V, --version")]).text([roman("Print the version.")]);

    let mut flags: Vec<_> = program.get_arguments().filter(|flag| !flag.is_hide_set()).collect();
    flags.sort_by_key(|flag| flag.get_help_heading());
    for group in flags.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading()) {
        if let Some(heading) = group[0].get_help_heading() {
            page.control("SS", [heading]);
        }
        for flag in group {
            describe_argument(page, flag);
            let name = variable(flag.get_long().unwrap_or_default());
            page.control("br", []).text([roman("Variable: "), bold(name)]);
        }
    }
}

fn describe_argument(page: &mut Roff, argument: &Arg) {
    let mut sentences = Vec::from_iter(argument.get_help().map(ToString::to_string));
    let choices = argument.get_possible_values();
    if argument.get_action().takes_values() && !choices.is_empty() {
        let names: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        sentences.push(format!("One of: {}", names.join(", ")));
    }
    if let Some(default) = argument.get_default_values().first() {
        sentences.push(format!("Default: {}", default.display()));
    }
    page.control("TP", []).text(spelling(argument)).text([roman(sentences.join(". ") + ".")]);
}

/// `--force`, `--duration=DURATION` or `FILE`.
fn spelling(argument: &Arg) -> Vec<Inline> {
    let value = argument.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    match argument.get_long() {
        None => vec![italic(value)],
        Some(flag) if argument.get_action().takes_values() => {
            vec![bold(format!("--{flag}")), roman("="), italic(value)]
        }
        Some(flag) => vec![bold(format!("--{flag}"))],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain_page() -> String {
        let markup = [(r"\fB", ""), (r"\fI", ""), (r"\fR", ""), (r"\-", "-"), (r"\*(Aq", "'")];
        markup.iter().fold(page(), |text, (from, to)| text.replace(from, to))
    }

    #[test]
    fn each_command_has_its_own_flags_under_it() {
        let page = plain_page();
        for command in definition().get_subcommands() {
            let start = format!(".TP\n{NAME} {}", command.get_name());
            let entry = page.split_once(&start).unwrap().1.split_once(".RE\n").unwrap().0;
            for argument in command.get_arguments() {
                let help = argument.get_help().expect("every argument has help").to_string();
                assert!(entry.contains(&help), "{} lacks: {help}", command.get_name());
            }
        }
        assert!(page.contains("record FILE [--duration=DURATION] [--force] [--keep-uuids]\n"));
        assert!(page.contains("pause [PID]\n"));
    }

    #[test]
    fn an_option_has_its_choices_default_and_variable() {
        let entry = "--log.format=FORMAT\nThe form of log lines. One of: logfmt, json. \
                     Default: logfmt.\n.br\nVariable: CUDA_EXPORTER_LOG_FORMAT\n";
        assert!(plain_page().contains(entry));
    }

    #[test]
    fn the_only_other_page_that_it_names_is_nvidias() {
        let page = plain_page();
        let pages: Vec<_> = page.split_whitespace().filter(|word| word.contains("(1)")).collect();
        assert_eq!(pages, ["nvidia-smi(1)"]);
    }
}
