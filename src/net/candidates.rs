//! Takes the first of several hosts or addresses that works.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::error::Error;

/// How long one candidate has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// Tries the candidates in order and takes the first to succeed, so that one that hangs cannot
/// starve the rest. When none succeeds, gives every error.
pub(crate) async fn first_success<T, E>(
    attempts: Vec<impl Future<Output = Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let mut waiting = attempts.into_iter();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        running.extend(waiting.next());
        let patience = if waiting.len() == 0 { Duration::MAX } else { HEAD_START };
        match tokio::time::timeout(patience, running.next()).await {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(error))) => errors.push(error),
            Ok(None) => return Err(errors),
            Err(_still_running) => {}
        }
    }
}

/// One error for several candidates: the one that a person must act on, or else all of them.
pub(crate) fn summarise(mut errors: Vec<Error>) -> Error {
    if let Some(definite) = errors.iter().position(|error| error.definite) {
        return errors.swap_remove(definite);
    }
    let all = errors.iter().map(|error| error.message.as_str()).collect::<Vec<_>>().join("; ");
    errors.pop().map_or_else(|| Error::usage("the URL names no host"), |last| last.reword(|_| all))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn attempt(outcome: Option<Result<u8, u8>>) -> Result<u8, u8> {
        match outcome {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }

    #[tokio::test]
    async fn a_hung_candidate_does_not_starve_the_next() {
        let attempts = [None, Some(Err(1)), Some(Ok(2)), Some(Ok(3))].map(attempt);
        assert_eq!(first_success(attempts.into()).await, Ok(2));
    }

    #[tokio::test]
    async fn every_error_is_kept() {
        let attempts = [Some(Err(1)), Some(Err(2))].map(attempt);
        assert_eq!(first_success(attempts.into()).await, Err(vec![1, 2]));
    }
}
