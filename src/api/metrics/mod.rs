//! `/metrics`, for Prometheus. Runs are counted as they end; the rest is read at each scrape. A task
//! that is deleted or moves to another member leaves no series behind, so sums over a cluster are
//! right.

mod machines;
pub mod scrape;
mod series;
mod totals;

pub use self::totals::Totals;
