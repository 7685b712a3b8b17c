//! Who asks, and whether they may. `layer` puts a route behind `authorize`, and a handler reaches
//! the daemon only through `backend`, which demands the permit that `authorize` gave.

mod authorize;
mod backend;
mod credentials;
mod delegation;
mod intent;
mod layer;
mod log;
mod permission;
mod principal;
mod site;
mod users;

pub use self::authorize::{Authorizer, Permit};
pub use self::backend::RouterState;
pub use self::credentials::password;
pub use self::delegation::{CALLER, MEMBER_KEY};
pub use self::intent::RouteSubject;
pub use self::layer::{ClientName, Gatekeeper, require, require_by_method};
pub use self::permission::Permission;
pub use self::principal::Principal;
