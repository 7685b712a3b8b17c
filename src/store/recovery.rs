//! What a member of a cluster does with the store after Consul has lost it. The store of one
//! machine is never lost in this sense.

use jiff::Timestamp;

use super::Store;
use super::error::StoreError;
use super::shared::MemberKnowledge;

impl Store {
    /// Whether Consul no longer has the store that this member has been using. Until
    /// `accept_recovery`, every list in it then fails.
    pub async fn is_lost(&self) -> Result<bool, StoreError> {
        match &self.shared {
            Some(shared) => shared.is_lost().await,
            None => Ok(false),
        }
    }

    /// When the store was last found to be lost.
    pub fn lost_at(&self) -> Option<Timestamp> {
        self.shared.as_ref()?.lost_at()
    }

    /// Writes back what this member knows, and marks each of its tasks and sets as having been lost.
    pub async fn write_back(&self, member: &MemberKnowledge<'_>) -> Result<(), StoreError> {
        match &self.shared {
            Some(shared) if self.local.is_owned() => shared.write_back(member).await,
            _ => Ok(()),
        }
    }

    pub async fn accept_recovery(&self) -> Result<(), StoreError> {
        match &self.shared {
            Some(shared) => shared.accept_recovery().await,
            None => Ok(()),
        }
    }

    /// Fails if this machine's store has been in a cluster, since it is then out of date.
    pub async fn require_never_shared(&self) -> Result<(), StoreError> {
        match self.local.is_moved().await? {
            true => Err(StoreError::LeftCluster { path: self.local.path().to_owned() }),
            false => Ok(()),
        }
    }
}
