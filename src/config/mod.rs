//! Turns configuration text into validated, fully defaulted settings. Old spellings end here.
//! It reads files and the environment, and never the network.

mod settings;
pub mod syntax;

pub use settings::*;
