//! Makes inputs again from what a revision recorded: to apply them once more after a kill, to see
//! what an edit alone would do, and to destroy a task that watches nothing any more.

use std::sync::Arc;

use super::entry::{CatalogEntry, Entries};
use super::{Answer, Data, Inputs, Instance, LastApply, Node, Role, Snapshot, Variable};

pub struct RecordedInputs {
    pub inputs: Inputs,
    /// False if an entry had no value on record, and the catalog no longer has that entry.
    pub is_complete: bool,
}

impl Inputs {
    /// Inputs that feed each of these variables, with nothing.
    pub fn feeding(variables: &[Variable]) -> Self {
        let answer = |variable: &Variable| {
            let data = Data::empty(*variable);
            let (user_meta, key_suffix, ignore_changes, view) = Default::default();
            let (variable, role, snapshot) =
                (*variable, Role::Condition, Snapshot::new(data).into());
            Answer { variable, role, user_meta, key_suffix, ignore_changes, view, snapshot }
        };
        Self::of_answers(variables.iter().map(answer).collect())
    }

    /// These inputs with the entries of `record` in place of their own. An entry whose value is not
    /// on record has the value that it has now. Other tasks' outputs stay as they are now.
    pub fn as_recorded(&self, record: &LastApply) -> RecordedInputs {
        self.to_replay(record, &LastApply::default())
    }

    /// As `as_recorded`, and with each of their own entries that was `applied` before `record`. A
    /// replay is there to find what was made, so it removes nothing that is wanted again.
    pub fn to_replay(&self, record: &LastApply, applied: &LastApply) -> RecordedInputs {
        let mut answers = self.answers.clone();
        let is_complete = put_back::<Arc<Instance>>(&mut answers, record, applied)
            & put_back::<Vec<String>>(&mut answers, record, applied)
            & put_back::<Arc<Node>>(&mut answers, record, applied)
            & put_back::<Vec<u8>>(&mut answers, record, applied);
        let inputs = Self::of_answers(answers).with_outputs(self.outputs.clone());
        RecordedInputs { inputs, is_complete }
    }
}

/// Each entry goes to the answer that has its key now, or else to the first of its catalog.
/// Says whether every entry found a place and a value.
fn put_back<V: CatalogEntry>(
    answers: &mut [Answer],
    record: &LastApply,
    applied: &LastApply,
) -> bool {
    let is_fed =
        |answer: &&mut Answer| answer.variable == V::VARIABLE && answer.role.reaches_module();
    let mut fed = Vec::from_iter(answers.iter_mut().filter(is_fed).map(|it| (it, Entries::new())));
    let mut is_complete = true;
    for key in record.keys::<V>().filter(|_| !fed.is_empty()).collect::<Vec<_>>() {
        let fitting = fed.iter_mut().filter_map(|(answer, entries)| {
            let own_key = key.strip_suffix(&answer.key_suffix)?;
            Some((V::within(answer.snapshot.data())?.get(own_key), own_key, entries))
        });
        let placed = fitting
            .min_by_key(|(now, own_key, _)| (now.is_none(), own_key.len()))
            .and_then(|(now, own_key, entries)| {
                entries.insert(own_key.to_owned(), V::applied(record).get(key).or(now)?.clone());
                Some(())
            });
        is_complete &= placed.is_some();
    }
    for (answer, mut entries) in fed {
        let now = V::within(answer.snapshot.data());
        for key in applied.keys::<V>().filter_map(|key| key.strip_suffix(&answer.key_suffix)) {
            if let Some(wanted) = now.and_then(|now| now.get(key)) {
                entries.entry(key.to_owned()).or_insert_with(|| wanted.clone());
            }
        }
        answer.snapshot = Snapshot::new(V::data(entries)).viewed(&answer.view).into();
    }
    is_complete
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kv(entries: &[(&str, &str)]) -> Inputs {
        let entries = entries.iter().map(|(key, value)| (key.to_string(), value.as_bytes().into()));
        let mut inputs = Inputs::feeding(&[Variable::ConsulKv]);
        inputs.answers[0].snapshot = Snapshot::new(Data::Kv(entries.collect())).into();
        inputs
    }

    #[test]
    fn recorded_entries_come_back_and_a_secret_one_is_never_dropped_while_it_exists() {
        let then = kv(&[("gone", "1"), ("edited", "1"), ("password", "first-secret")]);
        let record = LastApply::of(&then).without_secrets().confirmed_by(then.index());

        let now = kv(&[("new", "1"), ("edited", "2"), ("password", "second-secret")]);
        let RecordedInputs { inputs, is_complete } = now.as_recorded(&record);
        let expected = kv(&[("gone", "1"), ("edited", "1"), ("password", "second-secret")]);
        assert_eq!((inputs.kv(), is_complete), (expected.kv(), true));

        let RecordedInputs { inputs, is_complete } = kv(&[]).as_recorded(&record);
        assert_eq!((inputs.kv().len(), is_complete), (2, false));
    }

    #[test]
    fn a_replay_keeps_what_was_being_removed_and_is_wanted_again() {
        let record = |inputs: Inputs| LastApply::of(&inputs).confirmed_by(inputs.index());
        let (applied, cut_short) = (record(kv(&[("a", ""), ("b", "")])), record(kv(&[("c", "")])));
        let replay = kv(&[("a", ""), ("d", "")]).to_replay(&cut_short, &applied).inputs;
        assert!(replay.kv().into_keys().eq(["a", "c"]));
    }
}
