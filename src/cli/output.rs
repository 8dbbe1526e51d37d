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
    diagnosis::{Origin, ResourceProblem, Unseen},
    doctor::{Check, Outcome},
    printable,
};
use serde::Serialize;
use serde_json::Value;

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
    Text,
    Json,
    Yaml,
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

    pub fn problems(&mut self, problems: &[ResourceProblem]) {
        for ResourceProblem {
            object,
            problem,
            source,
        } in problems.iter().take(MOST_PROBLEMS)
        {
            let source = match source {
                Origin::Live => "",
                Origin::Operator => ", as the operator reports",
            };
            self.marked(
                BAD,
                &problem.reason,
                format_args!(" ({object}, {}{source})", problem.condition),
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

    pub fn warnings(&mut self, warnings: &[String]) {
        for warning in warnings {
            self.marked(DOUBTFUL, "Warning: ", warning);
        }
    }

    pub fn unseen(&mut self, unseen: &[Unseen]) {
        for unseen in unseen {
            self.marked(DOUBTFUL, "Could not read ", &unseen.what);
        }
    }
}

/// What a subcommand has found, in both forms.
pub(super) struct Report {
    pub data: Value,
    screen: Screen,
}

impl Report {
    pub fn new(data: Value, text: impl FnOnce(&mut Screen)) -> Self {
        let mut screen = Screen::default();
        text(&mut screen);
        Self { data, screen }
    }

    pub fn plain_text(&self) -> String {
        anstream::adapter::strip_str(&self.screen.0).to_string()
    }
}

impl Output {
    pub fn print(self, data: Value, text: impl FnOnce(&mut Screen)) -> Result<()> {
        self.print_report(&Report::new(data, text))
    }

    pub fn print_report(self, report: &Report) -> Result<()> {
        match self.format {
            Format::Text => print(&report.screen.0),
            Format::Json => print_json(&report.data),
            Format::Yaml => print(&serde_saphyr::to_string(&printable_strings(&report.data))?),
        }
    }
}

fn printable_strings(value: &Value) -> Value {
    match value {
        Value::String(text) => printable(text).into(),
        Value::Array(items) => items.iter().map(printable_strings).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (printable(name), printable_strings(field)))
            .collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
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
