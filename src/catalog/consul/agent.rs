//! The Consul agent as a shared resource: a budget of connections, and one probe that tells
//! everybody when the agent is lost and when it is back.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::catalog::publisher::ReadFailure;
use crate::consul::{Client, Error, Reply, Request};

// Consul allows 200 connections for each client address, and Terraform's backend needs some.
const BLOCKING_READERS: usize = 64;
const BLOCKING_INDEX_WATCHERS: usize = 32;
const SHORT_READS: usize = 16;

/// Together with the client's timeout, this finds a silently dropped connection within 13 s.
const PROBE_WHILE_UP: Duration = Duration::from_secs(5);
const PROBE_WHILE_DOWN: Duration = Duration::from_secs(1);

/// How long a blocking query lasts. A restored permission wakes none, so this bounds that delay.
const WAIT: Duration = Duration::from_secs(50);

pub struct Agent {
    client: Client,
    /// A reader that holds one of these may make blocking queries.
    pub reader_slots: Semaphore,
    pub index_watcher_slots: Semaphore,
    /// A read that is not urgent holds one of these too, which leaves room for urgent reads.
    pub background: Semaphore,
    short_reads: Semaphore,
    probe: Mutex<Weak<AbortOnDropHandle<()>>>,
    /// Why the last probe failed. Every failure is sent, and the first success.
    trouble: watch::Sender<Option<String>>,
}

/// Keeps the probe running.
pub struct ProbeHandle {
    _probe: Arc<AbortOnDropHandle<()>>,
    trouble: watch::Receiver<Option<String>>,
}

impl Agent {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            reader_slots: Semaphore::new(BLOCKING_READERS),
            index_watcher_slots: Semaphore::new(BLOCKING_INDEX_WATCHERS),
            background: Semaphore::new(SHORT_READS / 2),
            short_reads: Semaphore::new(SHORT_READS),
            probe: Mutex::default(),
            trouble: watch::Sender::default(),
        }
    }

    /// Makes requests that do not block, one after the other, within the budget for such.
    pub async fn ask<'a, F: Future>(&'a self, ask: impl FnOnce(&'a Client) -> F) -> F::Output {
        let _permit = self.short_reads.acquire().await;
        // Boxed, or each of thousands of waiting readers would carry room for a request.
        Box::pin(ask(&self.client)).await
    }

    /// A consistent read.
    pub async fn read(&self, request: Request) -> Result<Reply, Error> {
        let request = request.consistent();
        self.ask(|client| client.send(&request)).await
    }

    /// A blocking query, for the holder of a slot. If nothing happens it ends in a plain read, as
    /// the answer of a query that timed out is as old as the query.
    pub async fn read_after(&self, request: Request, index: u64) -> Result<Reply, Error> {
        let reply = Box::pin(self.client.send(&request.clone().blocking(index, WAIT))).await?;
        // A lower index is a restarted or restored cluster, or a server that lags.
        if reply.index > index { Ok(reply) } else { self.read(request).await }
    }

    pub fn has_token(&self) -> bool {
        self.client.has_token()
    }

    pub fn link(self: &Arc<Self>) -> ProbeHandle {
        let mut running = self.probe.lock().unwrap_or_else(PoisonError::into_inner);
        let probe = running.upgrade().unwrap_or_else(|| {
            self.trouble.send_replace(None);
            Arc::new(AbortOnDropHandle::new(tokio::spawn(self.clone().keep_probing())))
        });
        *running = Arc::downgrade(&probe);
        ProbeHandle { _probe: probe, trouble: self.trouble.subscribe() }
    }

    async fn keep_probing(self: Arc<Self>) {
        let mut pause = PROBE_WHILE_UP;
        loop {
            tokio::time::sleep(pause).await;
            // Any other error is an answer, such as that of a gateway that passes only some paths.
            if let Err(Error::Unavailable(reason)) = self.client.ping().await {
                self.client.reconnect();
                self.trouble.send_replace(Some(reason));
                pause = PROBE_WHILE_DOWN;
            } else {
                self.trouble.send_if_modified(|trouble| trouble.take().is_some());
                pause = PROBE_WHILE_UP;
            }
        }
    }
}

impl ProbeHandle {
    /// Waits for the next probe that fails.
    pub async fn lost(&self) -> ReadFailure {
        let mut trouble = self.trouble.clone();
        trouble.mark_unchanged();
        loop {
            trouble.changed().await.expect("the probe keeps the sender alive");
            if let Some(reason) = trouble.borrow_and_update().clone() {
                return ReadFailure::Catalog(reason);
            }
        }
    }

    /// Waits until a failed read is worth another try: after `pause`, unless the agent is lost,
    /// and then as soon as it is back.
    pub async fn retry_after(&self, pause: Duration) {
        if self.trouble.borrow().is_none() {
            tokio::select! {
                () = tokio::time::sleep(pause) => return,
                _ = self.lost() => {}
            }
        }
        // It cannot fail: the probe keeps the sender alive.
        let _ = self.trouble.clone().wait_for(Option::is_none).await;
    }
}
