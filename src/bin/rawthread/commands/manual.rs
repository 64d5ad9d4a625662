//! Shell completions and the man page, from the command line's own grammar.

use std::io::{self, Write};

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

const NAME: &str = "rawthread";

pub fn completions(shell: Shell, grammar: &Command) -> Result<()> {
    // The generators would offer hidden subcommands, and panic if they cannot write.
    let public = Command::new(NAME).version(env!("CARGO_PKG_VERSION"));
    let mut public = public.args(grammar.get_arguments()).subcommands(visible(grammar));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public, NAME, &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// One page, with a section for each subcommand.
pub fn man_page(grammar: &Command) -> Result<()> {
    let mut page = Vec::new();
    let man = Man::new(grammar.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    page.extend(body(grammar)?.bytes());
    for command in visible(grammar) {
        let name = format!("{NAME} {}", command.get_name());
        let body = body(&command.clone().bin_name(&name))?;
        write!(page, ".SH \"{}\"\n{}", name.to_uppercase(), body.replace(".SH ", ".SS "))?;
    }
    Ok(io::stdout().write_all(&page)?)
}

fn body(command: &Command) -> Result<String> {
    let (man, mut body) = (Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut body)?;
    man.render_description_section(&mut body)?;
    man.render_options_section(&mut body)?;
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    if let Some(examples) = help.strip_prefix("Examples:\n") {
        // Their columns are aligned, so they must not be filled.
        let examples = examples.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
        writeln!(body, ".SH EXAMPLES\n.nf\n{examples}\n.fi")?;
    }
    Ok(String::from_utf8(body)?)
}

fn visible(grammar: &Command) -> impl Iterator<Item = &Command> {
    grammar.get_subcommands().filter(|command| !command.is_hide_set())
}
