//! Where a report goes.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use clap::Args;

use crate::render::{Detail, Format, render};
use crate::report::Report;
use crate::terminal::{BOLD, hanging, paint};

#[derive(Args)]
pub struct ReportOptions {
    /// List every thread with its backtrace and its steps, and shorten none
    #[arg(short, long)]
    verbose: bool,
    /// Write the report to FILE, or to standard output if FILE is -
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Write a self-contained web page
    #[arg(long, group = "format")]
    html: bool,
    /// Write a timeline in the Trace Event format, for ui.perfetto.dev
    #[arg(long, group = "format")]
    perfetto: bool,
}

impl ReportOptions {
    pub fn format(&self) -> Format {
        match self {
            Self { json: true, .. } => Format::Json,
            Self { html: true, .. } => Format::Html,
            Self { perfetto: true, .. } => Format::Perfetto,
            _ => Format::Text,
        }
    }

    /// A file's name does not choose the format, though it may look as if it did.
    fn hint(&self) -> Option<String> {
        let path = self.output.as_ref()?;
        let flag = match (&*path.extension()?.to_str()?.to_lowercase(), self.format()) {
            ("html" | "htm", format) if format != Format::Html => "--html",
            ("json", Format::Text) => "--json",
            ("perfetto" | "pftrace", Format::Text) => "--perfetto",
            _ => return None,
        };
        Some(format!("the name {path:?} does not choose the format: did you mean to add {flag}?"))
    }

    pub fn detail(&self) -> Detail {
        if self.verbose { Detail::Full } else { Detail::Brief }
    }
}

/// The stream that a report goes to without `-o`.
pub enum Stream {
    Stdout,
    Stderr,
}

/// An open destination: a bad path is refused before anything has run.
pub struct Output {
    writer: Box<dyn Write>,
    colour: ColorChoice,
    format: Format,
    detail: Detail,
}

impl Output {
    pub fn open(options: &ReportOptions, default: Stream) -> Result<Self> {
        let (colour, writer): (_, Box<dyn Write>) = match (options.output.as_deref(), default) {
            (Some(path), _) if path != Path::new("-") => {
                let file = File::create(path).with_context(|| format!("cannot write {path:?}"))?;
                (ColorChoice::Never, Box::new(file))
            }
            (None, Stream::Stderr) => (AutoStream::choice(&io::stderr()), Box::new(io::stderr())),
            _ => (AutoStream::choice(&io::stdout()), Box::new(io::stdout())),
        };
        if let Some(hint) = options.hint() {
            let _ = writeln!(anstream::stderr(), "{}", hanging(&paint(BOLD, "hint: "), 6, &hint));
        }
        let format = options.format();
        // Only text has styles to strip.
        let colour = if format == Format::Text { colour } else { ColorChoice::AlwaysAnsi };
        Ok(Self { writer, colour, format, detail: options.detail() })
    }

    pub fn write(self, report: &Report) -> Result<()> {
        // The stream passes on the text between two styles piece by piece, so it needs a buffer.
        let buffer: Box<dyn Write> = Box::new(BufWriter::new(self.writer));
        let mut stream = BufWriter::new(AutoStream::new(buffer, self.colour));
        match render(&mut stream, report, self.format, self.detail).and_then(|()| stream.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the report"),
        }
    }
}
