//! Who asks, and whether they may. `layer` puts a route behind `authorize`, and a handler reaches
//! the daemon only through `backend`, which demands the permit that `authorize` gave.

mod authorize;
mod backend;
mod credentials;
mod delegation;
mod layer;
mod permission;
mod site;
mod users;

pub use self::authorize::{Authorizer, Permit};
pub use self::backend::RouterState;
pub use self::credentials::password;
pub use self::delegation::{CALLER, MEMBER_KEY};
pub use self::layer::{require, require_by_method};
pub use self::permission::Permission;
