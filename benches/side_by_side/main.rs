//! The same work done by our runtime and by kube-runtime's `Controller`, in turns, against one real API server.
//!
//! `cargo bench --bench side_by_side` prints the medians of three rounds and draws docs/side-by-side.svg.
//! Under `cargo test` it runs once, small, and draws nothing. It reads /proc, so it needs Linux.

#[path = "../../actors/examples/namespace_policies.rs"]
#[expect(dead_code, reason = "the example's main")]
mod example;
mod peer;
mod trial;

use anyhow::Result;
use peerkeeper::sandbox::ControlPlane;
use peerkeeper_actors::{Fence, Journal, KubeCluster, Runtime};
use plotters::prelude::*;
use trial::{Figures, MEASURES, Trial, Work};

const CONTENDERS: [&str; 2] = ["peerkeeper", "controller"];
const WORK: [(Work, usize); 3] = [
    (Work::SharedStatus, 40),
    (Work::ColdStart, 500),
    (Work::DriftRepair, 500),
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["contend", contender, auditors] => {
            actix::System::new().block_on(contend(contender, auditors.parse()?))
        }
        _ => tokio::runtime::Runtime::new()?.block_on(compare(
            arguments.iter().any(|argument| argument == "--bench"),
        )),
    }
}

/// Both run on one thread, and neither keeps a journal.
async fn contend(contender: &str, auditors: usize) -> Result<()> {
    let config = kube::Config::from_kubeconfig(&Default::default()).await?;
    if contender == CONTENDERS[0] {
        example::start(
            &Runtime::new(
                KubeCluster::new(config, contender)?,
                &Journal::disabled(),
                Fence::open(),
            ),
            &Journal::disabled(),
            auditors,
        );
    } else {
        peer::run(config.try_into()?, auditors).await;
    }
    std::future::pending().await
}

async fn compare(in_earnest: bool) -> Result<()> {
    let plane = ControlPlane::start().await?;
    plane
        .rest()
        .install_crds(&[serde_saphyr::from_str(include_str!(
            "../../actors/examples/namespace_policies.yaml"
        ))?])
        .await?;
    println!(
        "| Work | Runtime | {} |\n|---|---|{}",
        MEASURES.join(" | "),
        "---:|".repeat(MEASURES.len())
    );
    let mut results = Vec::new();
    for (work, size) in WORK {
        let mut rounds: [Vec<Figures>; 2] = Default::default();
        for _ in 0..if in_earnest { 3 } else { 1 } {
            for (contender, rounds) in CONTENDERS.into_iter().zip(&mut rounds) {
                rounds.push(
                    Trial {
                        plane: &plane,
                        contender,
                        size: if in_earnest { size } else { 3 },
                    }
                    .run(work)
                    .await?,
                );
            }
        }
        let medians = rounds.map(|rounds| median(&rounds));
        for (contender, figures) in CONTENDERS.iter().zip(medians) {
            println!(
                "| {work} | {contender} | {} |",
                figures
                    .map(|figure| format!(
                        "{:.*}",
                        usize::from(figure < 100.0 && figure.fract() != 0.0),
                        figure
                    ))
                    .join(" | ")
            );
        }
        results.push((work, medians));
    }
    if in_earnest { draw(&results) } else { Ok(()) }
}

fn median(rounds: &[Figures]) -> Figures {
    std::array::from_fn(|measure| {
        let mut values: Vec<f64> = rounds.iter().map(|figures| figures[measure]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    })
}

/// A pair of bars for each piece of work and each measure, each pair scaled to its longer bar.
fn draw(results: &[(Work, [Figures; 2])]) -> Result<()> {
    const SHOWN: [usize; 4] = [1, 3, 4, 6];
    let colours = [RGBColor(31, 119, 180), RGBColor(170, 170, 170)];
    let canvas = SVGBackend::new("docs/side-by-side.svg", (920, 260)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let text = |words: String, at| canvas.draw(&Text::new(words, at, ("sans-serif", 16)));
    for (column, measure) in (0..).zip(SHOWN) {
        let left = 130 + column * 195;
        text(MEASURES[measure].into(), (left, 14))?;
        for (row, (work, pair)) in (0..).zip(results) {
            let longest = pair[0][measure].max(pair[1][measure]).max(f64::EPSILON);
            if column == 0 {
                text(work.to_string(), (14, 56 + row * 58))?;
            }
            for (bar, (figures, colour)) in (0..).zip(pair.iter().zip(colours)) {
                let (top, length) = (
                    42 + row * 58 + bar * 21,
                    (130.0 * figures[measure] / longest) as i32,
                );
                canvas.draw(&Rectangle::new(
                    [(left, top), (left + length, top + 18)],
                    colour.filled(),
                ))?;
                text(
                    format!("{:.0}", figures[measure]),
                    (left + length + 5, top + 3),
                )?;
            }
        }
    }
    for (at, (name, colour)) in (0..).zip(
        ["peerkeeper's runtime", "kube-runtime Controller"]
            .into_iter()
            .zip(colours),
    ) {
        canvas.draw(&Rectangle::new(
            [(130 + at * 195, 226), (144 + at * 195, 240)],
            colour.filled(),
        ))?;
        text(name.into(), (150 + at * 195, 227))?;
    }
    text("shorter is better".into(), (715, 227))?;
    Ok(canvas.present()?)
}
