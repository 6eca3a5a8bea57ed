//! Gathers the figures, and prints them as Markdown.

mod series;

use std::fmt::{self, Display};

use comfy_table::{Table, presets};

pub use self::series::{Series, figure};

const TARGETS: &str = "Targets";

#[derive(Default)]
pub struct Report {
    notes: Vec<String>,
    tables: Vec<(&'static str, Table)>,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Report {
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Adds a row, as each column's heading and cell, to the table with this title.
    pub fn row(&mut self, title: &'static str, cells: &[(&str, &dyn Display)]) {
        let table = entry(&mut self.tables, title);
        table.load_style(presets::ASCII_MARKDOWN).set_header(cells.iter().map(|(heading, _)| heading));
        table.add_row(cells.iter().map(|(_, cell)| cell));
    }

    /// Judges the median.
    pub fn target(&mut self, measure: impl Display, result: &Series, bound: Bound) {
        let (target, met) = match bound {
            Bound::AtLeast(least) => (format!("≥ {least}"), result.median().map(|median| median >= least)),
            Bound::AtMost(most) => (format!("≤ {most}"), result.median().map(|median| median <= most)),
        };
        let verdict = met.map_or("not measured", |met| if met { "met" } else { "**missed**" });
        self.row(
            TARGETS,
            &[("Measure", &measure), ("walcache", result), ("Target", &target), ("Verdict", &verdict)],
        );
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{}", self.notes.join("\n"))?;
        let mut tables: Vec<_> = self.tables.iter().collect();
        tables.sort_by_key(|(title, _)| *title != TARGETS);
        tables.iter().try_for_each(|(title, table)| writeln!(f, "\n### {title}\n\n{table}"))
    }
}

/// The value under a name, in a list that keeps the order in which the names came.
fn entry<'a, T: Default>(list: &'a mut Vec<(&'static str, T)>, name: &'static str) -> &'a mut T {
    let index = list.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
        list.push((name, T::default()));
        list.len() - 1
    });
    &mut list[index].1
}
