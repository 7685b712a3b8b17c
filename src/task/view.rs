//! Which instances of a service a query takes, and which attributes they have beyond CTS's.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::{Data, ForEach, Health, Instance, Labels, StringMap};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InstanceView {
    /// Empty if the task does not say, which takes the passing ones.
    pub statuses: BTreeSet<Health>,
    pub attributes: BTreeSet<ExtraAttribute>,
    /// How its answers are split among a task's children.
    pub for_each: Option<ForEach>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ExtraAttribute {
    Weight,
    Checks,
    Annotations,
}

impl InstanceView {
    /// Consul's own default.
    pub const WEIGHT: u32 = 1;

    pub fn has(&self, attribute: ExtraAttribute) -> bool {
        self.attributes.contains(&attribute)
    }

    /// Gives each instance exactly the attributes that are asked for, whether or not its catalog
    /// has them.
    pub fn fit(&self, data: &mut Data) {
        use ExtraAttribute::{Annotations, Checks, Weight};
        let Data::Services(instances) = data else { return };
        let wanted = [Weight, Checks, Annotations].map(|it| self.has(it));
        let [weight, checks, annotations] = wanted;
        let present =
            |it: &Instance| [it.weight.is_some(), it.checks.is_some(), it.annotations.is_some()];
        for instance in instances.values_mut().filter(|it| present(it) != wanted) {
            let it = Arc::make_mut(instance);
            let failing = || {
                let named =
                    it.failing_checks.iter().map(|id| (id.clone(), it.status.name().into()));
                Box::new(Labels::from(StringMap::from_iter(named)))
            };
            it.checks = checks.then(|| it.checks.clone().unwrap_or_else(failing));
            it.weight =
                weight.then(|| it.weight.unwrap_or(it.status.weight(Self::WEIGHT, Self::WEIGHT)));
            it.annotations = annotations.then(|| it.annotations.take().unwrap_or_default());
        }
    }
}
