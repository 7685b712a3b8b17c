//! The catalog that needs no server: service definitions, nodes and keys in a file or a directory.
//!
//! One thread for each catalog reads the files, and every query is answered from its latest reading.

mod contents;
mod definitions;
mod fields;
mod follower;
mod limits;
mod listing;
mod reader;
mod services;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use jiff::Timestamp;

use self::follower::FileFollower;
use super::publisher::{Publisher, ReadFailure};
use crate::task::{Continuity, Query, Snapshot};

/// Reading starts with the first query, and stops when the last clone is dropped.
#[derive(Clone)]
pub(super) struct FileCatalog(FileFollower);

impl FileCatalog {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        FileFollower::start(path)
            .map(Self)
            .map_err(|error| format!("cannot start to read: {error}"))
    }

    pub async fn serve(self, query: Query, mut publisher: Publisher) {
        let Self(mut follower) = self;
        let mut read = publisher.begin();
        follower.catch_up().await;
        // The generation of the contents that the published answer is true of.
        let mut answered = None;
        let mut continuity = Continuity::default();
        loop {
            let reading = follower.latest();
            let answer = reading.contents.and_then(|contents| {
                let before = answered.replace(contents.generation());
                // Files have no history, but for this: it breaks when they are all gone.
                let last = continuity;
                continuity = last.then(contents.has_files().into(), Timestamp::now());
                let is_due = continuity != last
                    || before.is_none_or(|before| contents.may_differ_from(before, &query));
                is_due.then(|| Snapshot::new(contents.answer(&query)).with_continuity(continuity))
            });
            // `ReadFailure::Catalog` is logged only once, and each new mistake in a file needs a line.
            publisher.report(read, answer, reading.problem.map(ReadFailure::Query));
            tokio::select! {
                () = follower.changed() => {}
                () = publisher.refresh_wanted() => {}
            }
            read = publisher.begin();
            if read.is_refresh() {
                follower.catch_up().await;
            }
        }
    }
}
