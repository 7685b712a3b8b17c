//! A task as replies show it: with the defaults filled in, and without its secrets.

use std::time::Duration;

use super::safety::{Drift, Guard, Hooks, Retry};
use super::{BufferPeriod, TaskObject, inputs};
use crate::sensitive::{holds_secret, redact, redact_urls};
use crate::task::{AgentPool, DEFAULT_TIMEOUT, OwnBuffer, StringMap, Task, Workspace};

pub const HIDDEN: &str = "(hidden)";

impl TaskObject {
    pub fn of(task: &Task) -> Self {
        let (condition, module_input) = inputs::of(task);
        let variables = task.variables.iter().map(|(name, value)| {
            // CTS's command line posts a variable file's values with nothing to mark them.
            let text = task.written.variables.get(name).filter(|_| !holds_secret(name, value));
            (name.clone(), text.map_or(HIDDEN, String::as_str).to_owned())
        });
        let arguments = task.arguments.iter().map(|(name, it)| (name.clone(), redact(name, it)));
        let buffer =
            if task.schedule.is_some() { Some(OwnBuffer::default()) } else { task.written.buffer };
        Self {
            name: task.name.to_string(),
            description: Some(redact_urls(&task.description).into_owned()),
            enabled: Some(task.enabled),
            module: redact_urls(&task.module).into_owned(),
            version: Some(task.version.clone().unwrap_or_default()),
            providers: Some(task.providers.iter().map(|provider| provider.id.clone()).collect()),
            condition,
            module_input: Some(module_input),
            buffer_period: buffer.map(BufferPeriod::of),
            variables: Some(variables.collect()),
            arguments: (!task.arguments.is_empty()).then(|| arguments.collect()),
            depends_on: (!task.depends_on.is_empty())
                .then(|| task.depends_on.iter().map(ToString::to_string).collect()),
            timeout: (task.timeout != DEFAULT_TIMEOUT).then(|| as_in_go(task.timeout)),
            lock: task.lock.clone(),
            retry: Retry::of(task.retry),
            drift: task.drift.map(Drift::of),
            guard: Guard::of(task.guard),
            hook: Hooks::of(&task.hooks),
            terraform_cloud_workspace: workspace(&task.workspace),
            ..Self::default()
        }
    }

    /// Without the optional keys that the request left out, as CTS answers an inspection.
    pub fn limited_to(self, posted: &Self) -> Self {
        Self {
            description: posted.description.as_ref().and(self.description),
            version: posted.version.as_ref().and(self.version),
            providers: posted.providers.as_ref().and(self.providers),
            module_input: posted.module_input.as_ref().and(self.module_input),
            buffer_period: posted.buffer_period.as_ref().and(self.buffer_period),
            variables: posted.variables.as_ref().and(self.variables),
            ..self
        }
    }
}

fn workspace(Workspace { agent_pool, terraform_version }: &Workspace) -> Option<StringMap> {
    let pool = agent_pool.iter().flat_map(|pool| match pool {
        AgentPool::Id(id) => [("execution_mode", "agent"), ("agent_pool_id", id.as_str())],
        AgentPool::Name(name) => [("execution_mode", "agent"), ("agent_pool_name", name.as_str())],
    });
    let settings = pool.chain(terraform_version.as_deref().map(|it| ("terraform_version", it)));
    Some(StringMap::from_iter(settings.map(|(key, value)| (key.into(), value.into()))))
        .filter(|it| !it.is_empty())
}

impl BufferPeriod {
    fn of(OwnBuffer { enabled, min, max }: OwnBuffer) -> Self {
        let [min, max] = [min, max].map(|time| Some(as_in_go(time.unwrap_or_default())));
        Self { enabled: Some(enabled), min, max }
    }
}

pub fn as_in_go(time: Duration) -> String {
    let (hours, minutes) = (time.as_secs() / 3600, time.as_secs() / 60 % 60);
    let seconds = Duration::new(time.as_secs() % 60, time.subsec_nanos());
    let decimal = seconds.as_nanos() as f64 / 1e9;
    match (hours, minutes) {
        // Below a minute, Rust chooses the same units.
        (0, 0) if !time.is_zero() => format!("{seconds:?}"),
        (0, 0) => "0s".to_owned(),
        (0, _) => format!("{minutes}m{decimal}s"),
        _ => format!("{hours}h{minutes}m{decimal}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_go_prints_them() {
        for (millis, text) in
            [(0, "0s"), (250, "250ms"), (1500, "1.5s"), (90_000, "1m30s"), (3_600_500, "1h0m0.5s")]
        {
            assert_eq!(as_in_go(Duration::from_millis(millis)), text);
        }
    }
}
