//! Repeated readings of one quantity.

use std::fmt;

/// In the order of the runs. It is empty for a tool that was left out.
#[derive(Clone, Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn push(&mut self, reading: f64) {
        self.0.push(reading);
    }

    /// Divides run by run, so that a slow period of the machine touches both sides of a ratio.
    pub fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(this, that)| this / that).collect()
    }

    /// Interpolates between the two nearest readings.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = sorted.len().checked_sub(1)? as f64 * share;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        Some(below + (above - below) * rank.fract())
    }

    pub fn median(&self) -> Option<f64> {
        self.quantile(0.5)
    }
}

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(readings: I) -> Self {
        Self(readings.into_iter().collect())
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [0.0, 0.5, 1.0].map(|share| self.quantile(share).map(figure)) {
            [Some(low), Some(median), Some(high)] if low != high => write!(f, "{median} ({low}–{high})"),
            [_, median, _] => f.write_str(median.as_deref().unwrap_or("–")),
        }
    }
}

/// Three significant digits, with commas between thousands.
pub fn figure(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let excess = value.abs().log10().floor() as i32 - 2;
    if excess <= 0 {
        return format!("{value:.*}", excess.unsigned_abs().min(3) as usize);
    }
    let unit = 10_f64.powi(excess);
    let mut digits = ((value / unit).round() * unit).to_string();
    for place in (1..digits.len() - 2).rev().step_by(3) {
        digits.insert(place, ',');
    }
    digits
}
