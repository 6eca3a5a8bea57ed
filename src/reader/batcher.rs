//! Asks a server once for all the reads that wait.
//!
//! One batch is under way at a time, and it is sent after its last question has joined. So no read gets an answer
//! from before it asked.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

const MOST_QUESTIONS: usize = 1024;

pub(super) trait Responder: Send + 'static {
    type Question: Send;
    type Answer: Send;

    /// One answer for each question, in order.
    fn answer(&mut self, questions: Vec<Self::Question>) -> impl Future<Output = Vec<Self::Answer>> + Send;
}

type Asked<R> = (<R as Responder>::Question, oneshot::Sender<<R as Responder>::Answer>);

/// Its task ends when it is dropped.
pub(super) struct Batcher<R: Responder> {
    queue: mpsc::Sender<Asked<R>>,
    patience: Duration,
}

impl<R: Responder> Batcher<R> {
    pub fn start(mut responder: R, patience: Duration) -> Self {
        let (queue, mut waiting) = mpsc::channel::<Asked<R>>(MOST_QUESTIONS);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, MOST_QUESTIONS).await > 0 {
                let (questions, askers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                for (asker, answer) in askers.into_iter().zip(responder.answer(questions).await) {
                    let _ = asker.send(answer);
                }
            }
        });
        Self { queue, patience }
    }

    /// For a question whose answer the responder keeps. With a full queue it is not asked.
    pub fn ask_without_waiting(&self, question: R::Question) {
        let _ = self.queue.try_send((question, oneshot::channel().0));
    }

    /// `None` if no answer came in time.
    pub async fn ask(&self, question: R::Question) -> Option<R::Answer> {
        let (asker, answer) = oneshot::channel();
        let asking = async {
            self.queue.send((question, asker)).await.ok()?;
            answer.await.ok()
        };
        timeout(self.patience, asking).await.ok()?
    }
}
