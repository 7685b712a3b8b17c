//! Serves the requests of many sets with one piece of work, like a database's group commit.
//!
//! Planning visits every machine. If each set's round planned for itself, the cost would grow with
//! the square of the number of sets. So a round queues its request before it waits for the state's
//! lock, and whichever round gets the lock first serves the whole queue.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tokio::sync::oneshot;

use super::MachineError;
use crate::task::TaskName;

pub type BySet<T> = BTreeMap<TaskName, T>;
pub type SetResults<T> = BySet<Result<T, MachineError>>;

/// A set has at most one request in the queue.
pub struct RequestQueue<In, Out>(Mutex<BySet<(In, ResultSender<Out>)>>);

/// The rounds that wait for the requests that were taken from a queue.
pub struct Requesters<Out>(BySet<ResultSender<Out>>);

type ResultSender<Out> = oneshot::Sender<Result<Out, MachineError>>;

impl<In, Out> Default for RequestQueue<In, Out> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<In, Out> RequestQueue<In, Out> {
    /// Queues the request at once. The future gives its result.
    pub fn push(
        &self,
        set: &TaskName,
        request: In,
    ) -> impl Future<Output = Result<Out, MachineError>> + use<In, Out> {
        let (sender, result) = oneshot::channel();
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(set.clone(), (request, sender));
        async { result.await.map_err(|_| MachineError::Elsewhere)? }
    }

    /// `None` if another round has taken them all.
    pub fn take(&self) -> Option<(BySet<In>, Requesters<Out>)> {
        let queued = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let (requests, senders): (BySet<_>, _) = queued
            .into_iter()
            .map(|(set, (request, sender))| ((set.clone(), request), (set, sender)))
            .unzip();
        (!requests.is_empty()).then_some((requests, Requesters(senders)))
    }
}

impl<Out: Default> Requesters<Out> {
    /// An error of the whole work goes to every set. A set without a result gets the default.
    pub fn reply(self, mut results: Result<SetResults<Out>, MachineError>) {
        for (set, sender) in self.0 {
            _ = sender.send(match &mut results {
                Ok(results) => results.remove(&set).unwrap_or_else(|| Ok(Out::default())),
                Err(error) => Err(MachineError::Failed(error.to_string())),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn one_piece_of_work_gives_each_set_its_own_result() {
        let sets = ["a", "b", "c"].map(|name| name.parse::<TaskName>().unwrap());
        let failed = || MachineError::Failed("no".to_owned());
        let own = BySet::from([(sets[0].clone(), Ok(7)), (sets[1].clone(), Err(failed()))]);
        let queue = RequestQueue::<(), u8>::default();
        for (results, expected) in [(Ok(own), ["7", "no", "0"]), (Err(failed()), ["no"; 3])] {
            let waiting = sets.each_ref().map(|set| queue.push(set, ()));
            let (requests, requesters) = queue.take().unwrap();
            assert!(requests.keys().eq(&sets) && queue.take().is_none());
            requesters.reply(results);
            let results = join_all(waiting).await.into_iter();
            let texts = results.map(|it| it.map_or_else(|it| it.to_string(), |it| it.to_string()));
            assert_eq!(Vec::from_iter(texts), expected);
        }
    }
}
