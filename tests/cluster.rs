//! Several members on one Consul. `support` has what configures and starts them.

mod api;
