//! Logs and progress bars, which share standard error. Bars show only on a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

pub use indicatif::ProgressBar;
use indicatif::{MultiProgress, ProgressFinish, ProgressStyle};
use tracing_subscriber::EnvFilter;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Logs at `level`, or as `TRANSLOAD_LOG` says; as JSON if `TRANSLOAD_LOG_FORMAT` is `json`.
pub fn init_logs(level: &str) {
    let chosen = std::env::var("TRANSLOAD_LOG").unwrap_or_else(|_| level.to_owned());
    // These quote connection options, statements and request URLs, which can hold secrets.
    let quiet =
        ["sqlx", "sqlx_postgres", "object_store", "tiberius", "deltalake_core", "delta_kernel", "buoyant_kernel"];
    // This one complains when it drops a consumer that has left its group already.
    let closing = "rdkafka::consumer::base_consumer";
    let filter = EnvFilter::new(format!("{chosen},{}=off,{closing}=off", quiet.join("=off,")));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    let logs = logs.with_ansi(io::stderr().is_terminal() && !logs_are_json()).with_writer(|| AboveBars);
    if logs_are_json() { logs.json().flatten_event(true).init() } else { logs.init() }
}

pub fn logs_are_json() -> bool {
    std::env::var("TRANSLOAD_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json"))
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A bar that counts events and disappears when dropped. Without a total it only counts.
pub fn progress(label: impl Into<String>, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{prefix:<20} {wide_bar} {human_pos}/{human_len} events, {eta} left"),
        None => (ProgressBar::no_length(), "{prefix:<20} {spinner} {human_pos} events"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    BARS.add(bar).with_style(style).with_prefix(label.into()).with_finish(ProgressFinish::AndClear)
}

/// "1 table", or "2 tables".
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
