//! `send`.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use transload_ingest::Sender;
use transload_platform::config::{Config, UsageError};
use transload_platform::kafka::Cluster;

use crate::output;

/// The input, and what messages call it.
pub(super) fn open(file: &Path) -> Result<(String, impl BufRead + Send + use<>), UsageError> {
    let is_stdin = file == Path::new("-");
    let name = if is_stdin { "standard input".to_owned() } else { file.display().to_string() };
    let open = || {
        let input: Box<dyn Read + Send> = if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
        transload_ingest::open(input)
    };
    let input = open().map_err(|error| UsageError(format!("cannot read {name}: {error}")))?;
    Ok((name, input))
}

pub fn run(config: &Config, file: &Path, source: Option<&str>, json: bool) -> Result<()> {
    let ids = Vec::from_iter(config.sources.keys().map(String::as_str));
    let source = match (source, &ids[..]) {
        (Some(id), _) | (None, &[id]) => config.source(id).map(|_| id)?,
        _ => return Err(UsageError(format!("say which source with --source: {}", ids.join(", "))).into()),
    };
    let ((name, input), cluster) = (open(file)?, Cluster::new(config)?);
    let mut sender = Sender::new(config, &cluster, source)?;
    // What was read before a file broke off is still delivered.
    let read = sender.send_lines(&name, input);
    let counts = sender.finish()?;
    match counts.unreadable {
        _ if json => output::json(&counts)?,
        0 => output::line(format_args!("sent {} events", counts.sent))?,
        unreadable => {
            output::line(format_args!("sent {} events, of which {unreadable} will be rejected", counts.sent))?
        }
    }
    ensure!(counts.not_sent == 0, "{} events were too large to send", counts.not_sent);
    read
}
