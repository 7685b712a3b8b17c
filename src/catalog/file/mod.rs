//! The catalog that needs no server: service definitions, nodes and keys in a file or a directory.
//!
//! One thread for each catalog reads the files, and every query is answered from its latest reading.

mod contents;
mod definitions;
mod fields;
mod follower;
mod listing;
mod reader;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use self::follower::Follower;
use super::publisher::{Failure, Publisher};
use crate::task::{Query, Snapshot};

/// Reading starts with the first query, and stops when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Files(Follower);

impl Files {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        Follower::start(path).map(Self).map_err(|error| format!("cannot start to read: {error}"))
    }

    pub async fn serve(self, query: Query, mut publisher: Publisher) {
        let Self(mut follower) = self;
        let mut read = publisher.begin();
        follower.catch_up().await;
        loop {
            let reading = follower.latest();
            let answer = reading.contents.map(|contents| Snapshot::new(contents.answer(&query)));
            // Not `Failure::Catalog`, which is logged once: the next mistake in a file is news too.
            publisher.report(read, answer, reading.problem.map(Failure::Query));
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
