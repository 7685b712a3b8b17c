//! The driver for HCP Terraform and Terraform Enterprise.

use std::sync::Arc;

use super::Driver;
use crate::config::CloudConfig;
use crate::net::NetError;
use crate::secrets::Secrets;

pub struct Hcp;

impl Hcp {
    #[allow(clippy::new_ret_no_self)]
    pub fn new(_: &CloudConfig, _: Secrets) -> Result<Arc<dyn Driver>, NetError> {
        Err(crate::net::read_text("".as_ref()).map(drop).expect_err("there is no such file"))
    }
}
