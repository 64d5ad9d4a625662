//! Where a report goes.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use clap::Args;

use crate::render::{Detail, Format, render};
use crate::report::Report;

#[derive(Args)]
pub struct ReportOptions {
    /// Show the steps of every thread, and shorten none
    #[arg(short, long)]
    verbose: bool,
    /// Write the report to FILE, or to standard output if FILE is -
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,
    /// Write a self-contained web page
    #[arg(long)]
    html: bool,
}

impl ReportOptions {
    pub fn format(&self) -> Format {
        match self {
            Self { json: true, .. } => Format::Json,
            Self { html: true, .. } => Format::Html,
            _ => Format::Text,
        }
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
