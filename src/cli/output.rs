//! Everything that a subcommand prints passes through here.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use indicatif::ProgressBar;
use peerkeeper_protocol::{
    doctor::{Check, Outcome},
    object::ObjectKey,
    printable,
    status::Problem,
};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const PLAIN: Style = Style::new();

/// More than this many problems are counted in text, and all given in JSON.
const MOST_PROBLEMS: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    /// For people; YAML where the output is manifests
    #[default]
    #[value(alias = "yaml")]
    Text,
    Json,
}

#[derive(clap::Args, Clone, Copy, Debug)]
pub(super) struct Output {
    /// How to print
    #[arg(
        short = 'o',
        long = "output",
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub format: Format,
}

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Well = 0,
    CouldNotTell = 1,
    Amiss = 2,
}

impl Verdict {
    pub fn of_checks<'a>(mut checks: impl Iterator<Item = &'a Check> + Clone) -> Self {
        if checks.clone().any(|check| check.result == Outcome::Fail) {
            Self::Amiss
        } else if checks.any(|check| check.essential) {
            Self::CouldNotTell
        } else {
            Self::Well
        }
    }
}

/// Text for a terminal. Whatever goes in loses its control characters, so only our own colours come out.
#[derive(Default)]
pub(super) struct Screen(String);

impl Screen {
    pub fn line(&mut self, text: impl Display) {
        self.marked(PLAIN, "", text);
    }

    pub fn marked(&mut self, style: Style, mark: impl Display, text: impl Display) {
        let line = format!(
            "{style}{}{style:#}{}",
            printable(&mark.to_string()),
            printable(&text.to_string())
        );
        self.0.push_str(line.trim_end());
        self.0.push('\n');
    }

    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut table = comfy_table::Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_header(header);
        table.add_rows(rows.into_iter().map(|row| {
            row.map(|cell| {
                if cell.is_empty() {
                    "-".into()
                } else {
                    printable(&cell)
                }
            })
        }));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        for line in table.lines() {
            self.line(line);
        }
    }

    pub fn check(&mut self, check: &Check) {
        let style = match check.result {
            Outcome::Pass => GOOD,
            Outcome::Fail => BAD,
            Outcome::Warn | Outcome::Unknown => DOUBTFUL,
        };
        let remedy = if check.remedy.is_empty() {
            String::new()
        } else {
            format!(". {}", check.remedy)
        };
        let detail = check.detail.trim_end_matches('.');
        self.marked(
            style,
            format_args!("{:<8}", check.result),
            format_args!("{}: {detail}{remedy}", check.name),
        );
    }

    pub fn problems(&mut self, problems: &[(ObjectKey, Problem)]) {
        for (key, problem) in problems.iter().take(MOST_PROBLEMS) {
            self.marked(
                BAD,
                &problem.reason,
                format_args!(" ({key}, {})", problem.condition),
            );
            self.line(format_args!("  {}", problem.message));
        }
        if problems.len() > MOST_PROBLEMS {
            self.line(format_args!(
                "and {} more; -o json has them all",
                problems.len() - MOST_PROBLEMS
            ));
        }
    }
}

pub(super) fn problems_json(problems: &[(ObjectKey, Problem)]) -> Value {
    let entry = |(key, problem): &(ObjectKey, Problem)| json!({"object": key, "condition": problem.condition, "reason": problem.reason, "message": problem.message});
    problems.iter().map(entry).collect()
}

impl Output {
    pub fn print(self, json: impl Serialize, text: impl FnOnce(&mut Screen)) -> Result<()> {
        if self.format == Format::Json {
            return print_json(&json);
        }
        let mut screen = Screen::default();
        text(&mut screen);
        print(&screen.0)
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    // serde_json escapes only the first 32 control characters.
    let escape = |c: char| {
        if c > '~' && printable(c.encode_utf8(&mut [0; 4])) == " " {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.into()
        }
    };
    let text = serde_json::to_string_pretty(value)?;
    print(
        &(if text.chars().all(|c| c <= '~') {
            text
        } else {
            text.chars().map(escape).collect()
        } + "\n"),
    )
}

/// Colours reach only a terminal, and none with NO_COLOR. A reader that has gone is no failure of ours.
pub(super) fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn note(text: impl Display) {
    let lines: Vec<String> = text.to_string().lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

/// Shown on standard error if that is a terminal, until it is dropped.
pub(super) fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner()
        .with_message(message)
        .with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}
