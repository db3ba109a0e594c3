//! Completion scripts: clap_complete's, mended where it trips over this program's names.

use clap_complete::Shell;

use super::definition;

pub fn script(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), env!("CARGO_PKG_NAME"), &mut script);
    let script = String::from_utf8_lossy(&script);
    match shell {
        // It spells a hyphenated name in two ways that do not match.
        Shell::Bash => script.replace("cuda__subcmd__exporter", "cuda__exporter"),
        // The command is found with argparse, which refuses a flag with a dot in its name, and one
        // whose value is still being typed. The last `--` stands in for that value.
        Shell::Fish => script.replace(
            "_global_optspecs) -- $cmd",
            "_global_optspecs | string replace -a . _) -- (string replace -a -- . _ $cmd) --",
        ),
        _ => script.into_owned(),
    }
}
