//! Machine sets.

mod api;
mod cli;
#[cfg(feature = "slow-tests")]
mod cluster;
mod emptiness;
#[cfg(feature = "slow-tests")]
mod example;
mod life;
mod slips;
