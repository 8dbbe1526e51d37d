//! The sandbox's output. A reader that has gone away is no reason to stop, so errors are ignored.

use std::io::Write;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};

const BOLD: Style = Style::new().bold();
const GREEN: Style = AnsiColor::Green.on_default();

pub(super) fn line(text: &str) {
    let _ = writeln!(anstream::stdout(), "{text}");
}

pub(super) fn heading(text: &str) {
    line(&format!("\n{BOLD}{text}{BOLD:#}"));
}

pub(super) fn done(text: &str) {
    line(&format!("  {GREEN}✓{GREEN:#} {text}"));
}

/// Shows a spinner on a terminal for as long as the work takes.
pub(super) async fn during<T>(text: &str, work: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner()
        .with_message(text.to_owned())
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = work.await;
    spinner.finish_and_clear();
    outcome
}

/// Does the work, then ticks off what it achieved.
pub(super) async fn step<T>(text: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let value = during(text, work).await?;
    done(text);
    Ok(value)
}
