//! Server-sent events: what changes in the daemon, and what a task's run prints.
//!
//! Nothing queues for a slow client. A stream reads the daemon's state only when its last events
//! have gone out, and sends the difference from what that client has. It ends when the daemon does.

mod sse;
pub mod streams;
mod tail;
mod watcher;
