//! Times two ways to read the same things.

use std::ops::Range;
use std::time::Instant;

use tokio::task::JoinSet;

use crate::Result;
use crate::plan::Plan;
use crate::report::{Bound, Report, Series};

/// In a run the two readers take this many short turns each, so that both meet the same noise.
pub const TURNS: u32 = 20;

pub trait Read: Clone + Send + 'static {
    /// Fails unless it finds what `id` stands for.
    fn read(&mut self, id: i64) -> impl Future<Output = Result> + Send;
}

pub struct Race {
    pub title: &'static str,
    pub tasks: usize,
    pub reads_per_turn: u32,
    /// Ids go up to this, and then start again.
    pub ids: u32,
}

impl Race {
    /// The number of reads that each reader makes.
    pub fn reads(&self, plan: &Plan) -> u64 {
        u64::from(self.reads_per_turn * TURNS * plan.runs)
    }

    /// The library is the first reader, and may take `most` times as long as the other.
    pub async fn run(&self, readers: &[impl Read; 2], most: f64, plan: &Plan, report: &mut Report) -> Result {
        let [library, by_hand] = self.micros(readers, plan).await?;
        report.row(
            "Reading, µs a read",
            &[("Read", &self.title), ("Library", &library), ("By hand", &by_hand)],
        );
        report.target(
            format!("{}: time ÷ by hand", self.title),
            &library.over(&by_hand),
            Bound::AtMost(most),
        );
        Ok(())
    }

    /// Each reader's microseconds for a read.
    pub async fn micros(&self, readers: &[impl Read; 2], plan: &Plan) -> Result<[Series; 2]> {
        let mut series = [Series::default(), Series::default()];
        let mut reads = 0;
        for _ in 0..plan.runs {
            let mut seconds = [0.0; 2];
            for turn in 0..TURNS {
                let numbers = reads..reads + self.reads_per_turn;
                // Whoever goes first warms the servers' caches for the other.
                for side in if turn % 2 == 0 { [0, 1] } else { [1, 0] } {
                    seconds[side] += self.turn(&readers[side], numbers.clone()).await?;
                }
                reads = numbers.end;
            }
            for (series, seconds) in series.iter_mut().zip(seconds) {
                series.push(seconds * 1e6 / f64::from(TURNS * self.reads_per_turn));
            }
        }
        Ok(series)
    }

    async fn turn(&self, reader: &impl Read, numbers: Range<u32>) -> Result<f64> {
        let (began, mut tasks, ids) = (Instant::now(), JoinSet::<Result>::new(), self.ids);
        for task in 0..self.tasks {
            let (mut reader, numbers) = (reader.clone(), numbers.clone().skip(task).step_by(self.tasks));
            tasks.spawn(async move {
                for number in numbers {
                    reader.read(i64::from(number % ids + 1)).await?;
                }
                Ok(())
            });
        }
        tasks.join_all().await.into_iter().collect::<Result>()?;
        Ok(began.elapsed().as_secs_f64())
    }
}

pub fn demand(kind: &str, counted: u64, reads: u64) -> Result {
    if counted == reads { Ok(()) } else { Err(format!("only {counted} of {reads} reads were {kind}").into()) }
}
