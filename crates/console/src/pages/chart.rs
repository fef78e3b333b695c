//! Line charts, drawn as SVG paths in a box of 1000 by 100.

use std::fmt::Write;

use askama::Template;
use handoff_core::time::seconds_between;

use crate::history::{History, Sample};
use crate::words::Measure;

const SHORTEST_SECONDS: f64 = 60.0;
/// A line breaks where no reading was taken for this long.
const GAP_SECONDS: f64 = 15.0;

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart<'a> {
    title: &'static str,
    history: &'a History,
    format: fn(f64) -> String,
    lines: Vec<Line>,
}

struct Line {
    name: &'static str,
    tone: &'static str,
    /// One for each of the history's samples.
    values: Vec<Option<f64>>,
}

impl askama::filters::HtmlSafe for Chart<'_> {}

impl<'a> Chart<'a> {
    pub fn of_numbers(title: &'static str, history: &'a History) -> Self {
        Self {
            title,
            history,
            format: Measure::rounded,
            lines: Vec::new(),
        }
    }

    pub fn of_seconds(title: &'static str, history: &'a History) -> Self {
        Self {
            format: Measure::duration,
            ..Self::of_numbers(title, history)
        }
    }

    pub fn line(mut self, name: &'static str, value: impl Fn(&Sample) -> Option<f64>) -> Self {
        self.lines.push(Line {
            name,
            tone: if self.lines.is_empty() {
                "info"
            } else {
                "good"
            },
            values: self.history.0.iter().map(|sample| value(sample)).collect(),
        });
        self
    }

    /// The value at the top: 1, 2 or 5 times a power of ten.
    fn ceiling(&self) -> f64 {
        let values = self
            .lines
            .iter()
            .flat_map(|line| line.values.iter().flatten());
        let highest = values.copied().fold(0.0, f64::max);
        if highest <= 0.0 {
            return 1.0;
        }
        let power = 10f64.powf(highest.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|step| step * power);
        steps
            .into_iter()
            .find(|step| *step >= highest)
            .unwrap_or(10.0 * power)
    }

    fn age(&self, sample: &Sample) -> f64 {
        self.history
            .0
            .back()
            .map_or(0.0, |last| seconds_between(sample.at, last.at))
    }

    fn seconds(&self) -> f64 {
        self.history
            .0
            .front()
            .map_or(0.0, |first| self.age(first))
            .max(SHORTEST_SECONDS)
    }

    fn top(&self) -> String {
        (self.format)(self.ceiling())
    }

    fn latest(&self, line: &Line) -> String {
        line.values
            .last()
            .copied()
            .flatten()
            .map_or("–".to_owned(), self.format)
    }

    /// The line's path, and that of the area under it.
    fn paths(&self, line: &Line) -> (String, String) {
        let (ceiling, seconds) = (self.ceiling(), self.seconds());
        let samples = self.history.0.iter().zip(&line.values);
        let points = Vec::from_iter(
            samples.filter_map(|(sample, value)| Some((self.age(sample), (*value)?))),
        );
        let x = |age: f64| 1000.0 * (1.0 - age / seconds);
        let (mut path, mut area) = (String::new(), String::new());
        for stretch in points.chunk_by(|earlier, later| earlier.0 - later.0 <= GAP_SECONDS) {
            let mut steps = String::new();
            for (age, value) in stretch {
                let _ = write!(
                    steps,
                    " {:.0},{:.1}",
                    x(*age),
                    100.0 * (1.0 - value / ceiling)
                );
            }
            // The last step has no length. It makes a dot of a single reading.
            path += &format!("M{steps}h0");
            area += &format!("M{:.0},100{steps}V100z", x(stretch[0].0));
        }
        (path, area)
    }
}
