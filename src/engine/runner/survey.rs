//! Looks at states that no record leads to, for the machines of a set whose store was lost.

use super::{RunError, RunRequest, Runner};
use crate::driver::{State, StateAccess};
use crate::task::Outputs;

impl Runner {
    /// The names that start with `prefix` of the states that are kept where the request's would be.
    pub async fn state_names(
        &self,
        request: &RunRequest,
        prefix: &str,
    ) -> Result<Vec<String>, RunError> {
        let list =
            async { Ok(self.driver.state_names(&self.prepare(request).await?.job, prefix).await?) };
        request.within_timeout(list).await
    }

    /// The request's state, or else this machine's copy of it, with the outputs that it exports.
    /// It changes nothing.
    pub async fn last_state(
        &self,
        request: &RunRequest,
    ) -> Result<Option<(State, Option<Outputs>)>, RunError> {
        let read = async {
            let job = self.prepare(request).await?.job;
            let state = match (
                self.driver.read_state(&job, StateAccess::Visit).await?,
                self.driver.copies(),
            ) {
                (None, Some(copies)) => copies.read(&job.task).await.map(|copy| copy.state),
                (state, _) => state,
            };
            let Some(state) = state else { return Ok(None) };
            let outputs = match state.outputs() {
                Ok(outputs) => outputs,
                Err(_) => self.driver.last_outputs(&job).await?,
            };
            Ok(Some((state, outputs)))
        };
        request.within_timeout(read).await
    }
}
