//! Makes a task's inputs fit for its module, so that one odd entry stops no other.
//!
//! What can be passed on is passed on. An entry that cannot is listed as skipped, and keeps what the
//! last apply had for it, if anything. Ordinary inputs come out as they went in.

#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;

use super::entry::{CatalogEntry, Entries, Flaw, same_normal_form};
use super::last_apply::Before;
use super::{Answer, Exclusion, Instance, LastApply, LeftOut, Node, Skipped, Snapshot};

/// What screening found.
pub(super) struct Screened {
    pub skipped: Vec<Skipped>,
    /// The skipped instances that nothing stands in for, each with the position of its answer.
    pub unfit: Vec<(usize, LeftOut)>,
}

struct Screen<F> {
    /// Costly to get, and needed only when an entry is odd.
    last: LazyCell<LastApply, F>,
    skipped: Vec<Skipped>,
    unfit: Vec<(usize, LeftOut)>,
}

/// An entry that is on its way to the module.
struct IncomingEntry<'a, V> {
    answer: &'a Answer,
    /// The position of `answer` among the task's answers.
    position: usize,
    key: String,
    value: V,
}

/// Replaces each snapshot that has an odd entry. `last` is called only if there is one.
pub(super) fn screen(answers: &mut [Answer], last: impl FnOnce() -> LastApply) -> Screened {
    let mut screen = Screen { last: LazyCell::new(last), skipped: Vec::new(), unfit: Vec::new() };
    screen.variable::<Arc<Instance>>(answers);
    screen.variable::<Arc<Node>>(answers);
    screen.variable::<Vec<String>>(answers);
    screen.variable::<Vec<u8>>(answers);
    let Screen { mut skipped, unfit, .. } = screen;
    skipped.sort();
    skipped.dedup();
    Screened { skipped, unfit }
}

impl<F: FnOnce() -> LastApply> Screen<F> {
    fn variable<V: CatalogEntry>(&mut self, answers: &mut [Answer]) {
        let own = answers.iter().enumerate().filter(|(_, answer)| answer.variable == V::VARIABLE);
        let own = Vec::from_iter(own);
        let suffixes = BTreeSet::from_iter(own.iter().map(|(_, answer)| &answer.key_suffix));
        if suffixes.len() == own.len() && own.iter().all(|(_, it)| it.snapshot.is_plain()) {
            return;
        }

        let mut candidates = Vec::new();
        for &(position, answer) in &own {
            let present = V::within(answer.snapshot.data()).into_iter().flatten();
            let mut entries = Vec::from_iter(present.map(|(key, it)| (key.clone(), it.clone())));
            for gap in answer.snapshot.gaps() {
                entries.extend(self.fill(answer, gap));
            }
            for (key, value) in entries {
                // What only triggers is not rendered, and so has nothing to be fit for.
                candidates.extend(match answer.role.reaches_module() {
                    true => self.mend(IncomingEntry {
                        answer,
                        position,
                        key: value.own_key(&key),
                        value,
                    }),
                    false => Some(IncomingEntry { answer, position, key, value }),
                });
            }
        }

        let mut chosen = BTreeMap::from_iter(own.iter().map(|it| (it.0, Entries::<V>::new())));
        for IncomingEntry { position, key, value, .. } in self.without_rivals(candidates) {
            chosen.entry(position).or_default().insert(key, value);
        }
        for (position, entries) in chosen {
            let Answer { snapshot, view, .. } = &mut answers[position];
            if !snapshot.is_plain() || V::within(snapshot.data()) != Some(&entries) {
                let hosts = snapshot.hosts().iter().map(|(name, ip)| {
                    (name.clone(), ip.or_else(|| self.last.hosts.get(name).copied()))
                });
                let mended = Snapshot::new(V::data(entries)).with_hosts(hosts.collect());
                *snapshot = Arc::new(mended.viewed(view));
            }
        }
    }

    /// What was last applied for a service, or for one instance, that the catalog cannot tell.
    fn fill<V: CatalogEntry>(&mut self, answer: &Answer, gap: &Skipped) -> Vec<(String, V)> {
        if !gap.key.is_empty() {
            let key = format!("{}{}", gap.key, answer.key_suffix);
            let kept = V::applied(&self.last).get(&key).map(|it| (gap.key.clone(), it.clone()));
            let blocks = answer.role.reaches_module() && kept.is_none() && self.last.had::<V>(&key);
            self.skipped.push(Skipped { key, kept: kept.iter().len(), blocks, ..gap.clone() });
            return Vec::from_iter(kept);
        }
        let kept = V::applied(&self.last).iter().filter_map(|(indexed, value)| {
            let key = indexed.strip_suffix(&answer.key_suffix)?;
            let is_of_it = value.service(key) == (&gap.service, &gap.namespace);
            (is_of_it && value.own_key(key) == key).then(|| (key.to_owned(), value.clone()))
        });
        let kept = Vec::from_iter(kept);
        // Only in Kubernetes can a service that was applied become a gap, and its keys name it.
        let start = format!("{}:", gap.service);
        let end = format!(".{}{}", gap.namespace, answer.key_suffix);
        let blocks = answer.role.reaches_module()
            && self
                .last
                .unrecorded::<V>()
                .any(|key| key.starts_with(&start) && key.ends_with(&end));
        self.skipped.push(Skipped { kept: kept.len(), blocks, ..gap.clone() });
        kept
    }

    /// The candidate if it is fit, and otherwise what stands in for it.
    fn mend<'a, V: CatalogEntry>(
        &mut self,
        one: IncomingEntry<'a, V>,
    ) -> Option<IncomingEntry<'a, V>> {
        let Some(flaw) = one.value.flaw().or_else(|| one.unresolved_host()) else {
            return Some(one);
        };
        // nginx looks a name up only as it loads its file, so an address is what it really had.
        let pinned = |value: &V| {
            let name = value.address()?;
            let resolves = matches!(one.answer.snapshot.hosts().get(name), Some(Some(_)));
            Some(value.with_address(*self.last.hosts.get(name).filter(|_| !resolves)?))
        };
        let is_fit = |value: &V| value.flaw().is_none();
        let (kept, blocks) = match (pinned(&one.value).filter(is_fit), self.before(&one)) {
            (Some(pinned), _) => (Some(pinned), false),
            (None, Before::Known(old)) => (Some(pinned(&old).unwrap_or(old)).filter(is_fit), false),
            (None, Before::Unrecorded) => (None, true),
            (None, Before::Nothing) => (None, false),
        };
        self.skip(&one, Skipped { kept: kept.iter().len(), blocks, ..one.skipped(flaw) });
        Some(IncomingEntry { value: kept?, ..one })
    }

    /// Of entries that Terraform would know by one key, leaves the one that was applied, or else
    /// the first. So a newcomer never takes the place of an instance that is serving.
    fn without_rivals<'a, V: CatalogEntry>(
        &mut self,
        all: Vec<IncomingEntry<'a, V>>,
    ) -> Vec<IncomingEntry<'a, V>> {
        let (mut left, mut by_key) = (Vec::new(), BTreeMap::<String, Vec<_>>::new());
        for one in all {
            match one.answer.role.reaches_module() {
                true => by_key.entry(one.module_key().nfc().collect()).or_default().push(one),
                false => left.push(one),
            }
        }
        for mut claims in by_key.into_values() {
            if claims.iter().any(|one| !one.is_same(&claims[0])) {
                claims.sort_by_cached_key(|one| match self.before(one) {
                    Before::Known(_) => 0,
                    Before::Unrecorded => 1,
                    Before::Nothing => 2,
                });
            }
            let Some(holder) = claims.first() else { continue };
            let stays = Vec::from_iter(claims.iter().map(|one| one.is_same(holder)));
            for loser in claims.iter().filter(|one| !one.is_same(holder)) {
                self.skip(loser, loser.skipped(loser.collision(holder)));
            }
            left.extend(claims.into_iter().zip(stays).filter(|it| it.1).map(|it| it.0));
        }
        left
    }

    fn skip<V: CatalogEntry>(&mut self, one: &IncomingEntry<V>, skipped: Skipped) {
        if let Some(instance) = one.value.as_instance().filter(|_| skipped.kept == 0) {
            let (instance, reason) = (instance.clone(), Exclusion::Skipped(skipped.clone().into()));
            self.unfit.push((one.position, LeftOut { instance, reason }));
        }
        self.skipped.push(skipped);
    }

    fn before<V: CatalogEntry>(&self, one: &IncomingEntry<V>) -> Before<V> {
        self.last.before(&format!("{}{}", one.key, one.answer.key_suffix), &one.value)
    }
}

impl<V: CatalogEntry> IncomingEntry<'_, V> {
    /// The key in the module's variable. Only those of instances and nodes end in their catalog.
    fn module_key(&self) -> String {
        let is_suffixed = !self.value.identity().is_empty();
        format!("{}{}", self.key, if is_suffixed { &self.answer.key_suffix } else { "" })
    }

    /// Whether both are one entry, which two queries of a task have seen.
    fn is_same(&self, other: &Self) -> bool {
        self.key == other.key && self.value.identity() == other.value.identity()
    }

    fn unresolved_host(&self) -> Option<Flaw> {
        let name = self.value.address()?;
        let reason =
            || format!("the host name {name:?} does not resolve, and nginx would refuse it");
        let lookup = self.answer.snapshot.hosts().get(name)?;
        lookup.is_none().then(|| Flaw { field: "address", reason: reason() })
    }

    fn collision(&self, holder: &Self) -> Flaw {
        let parts = |one: &Self| {
            let parts = one.value.identity().into_iter().filter(|part| !part.is_empty());
            format!("{:?}", Vec::from_iter(parts))
        };
        let reason = match self.key == holder.key {
            true => format!("{} has the same key as {}; rename one", parts(self), parts(holder)),
            false => same_normal_form(&holder.key, &self.key),
        };
        Flaw { field: "key", reason }
    }

    fn skipped(&self, Flaw { field, reason }: Flaw) -> Skipped {
        let (service, namespace) = self.value.service(&self.key);
        Skipped { key: self.module_key(), ..Skipped::service(service, namespace, field, &reason) }
    }
}
