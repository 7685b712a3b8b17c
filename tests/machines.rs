//! Machine sets.

mod api;
mod cli;
mod cluster;
mod emptiness;
mod example;
mod life;
mod slips;
