//! From a request to a job for the driver, with the digest of all that the run depends on.

use std::sync::Arc;

use super::commits::is_held_to_a_commit;
use super::{Prepared, RunError, RunRequest, Runner};
use crate::config::{Config, host_name};
use crate::driver::{Job, LocalSource, TaskSource, module_digest};
use crate::files::blocking;
use crate::render::{self, RootModule};
use crate::secrets;
use crate::task::{DaemonIdentity, Digest, Inputs, Purpose, Signature, SliceMembers, Task};

pub(super) struct Rendered {
    pub job: Job,
    module: Digest,
    signature: Option<Signature>,
}

impl Runner {
    pub(super) async fn prepare(&self, request: &RunRequest) -> Result<Prepared, RunError> {
        let record = async {
            tokio::try_join!(self.store.record(&request.task.name), self.freeze_over(&request.task))
        };
        let (rendered, before) = if is_held_to_a_commit(&request.task) {
            let before = record.await?;
            (self.render(request, self.commit(request, &before.0).await?).await, Ok(before))
        } else {
            tokio::join!(self.render(request, None), record)
        };
        let Rendered { job, module, signature } = rendered?;
        let (desired, (before, freeze), (marking, state, packed)) =
            (job.digest, before?, Default::default());
        let run = Prepared {
            request: request.clone(),
            expected: before.revisions.expected_state(),
            lost_at: before.lost_at,
            before: Arc::new(before),
            desired,
            module,
            marking,
            job,
            signature,
            state,
            packed,
            freeze,
        };
        run.note_module_change(run.before.definition.as_ref().map(|it| &it.signature));
        Ok(run)
    }

    pub(super) async fn render(
        &self,
        request: &RunRequest,
        commit: Option<String>,
    ) -> Result<Rendered, RunError> {
        let RunRequest { task: written, inputs, cancel, lease, transcript, .. } = request.clone();
        let (runner, task) = (self.clone(), self.secrets.resolve(&written).await?);
        blocking(move || {
            let source = TaskSource { local: LocalSource::read(&task, &runner.config), commit };
            let site = runner.driver.site(&task, &source);
            // Only the slices that are due are rendered with their instances.
            let members = task.slice_size.map(|_| Digest::of(&inputs.slice_members()));
            let inputs =
                if members.is_some() { inputs.limited_to(&SliceMembers::new()) } else { inputs };
            let mut root = render::root_module(&task, &inputs, &site)?;
            let has_secrets = !root.secrets.is_empty();
            if let Some(local) = source.local.as_ref().filter(|_| task.root.is_some()) {
                local.check_root(&task, root.input_names.iter(), &runner.config)?;
                root.secrets.extend(local.declared.secrets.iter().cloned());
            }
            secrets::remember_all(&root.secrets);
            let files = source.local.as_ref().map(|local| &local.files);
            let contents = files.map(module_digest);
            let module = Digest::of(&(&task.module, &task.version, contents));
            let module = source.commit.as_ref().map_or(module, |it| Digest::of(&(module, it)));
            let digest = runner.desired(&task, &inputs, &root, contents, source.commit.as_deref());
            let digest = members.map_or(digest, |members| Digest::of(&(digest, members)));
            let signature = (task.purpose == Purpose::Catalog).then(|| {
                let mut own =
                    Signature::of(&written, contents.zip(files.map(|it| it.len())), has_secrets);
                (own.daemon, own.module.commit) = (runner.identity(), source.commit.clone());
                own
            });
            // The signature is no part of the digest, so a new one alone causes no run.
            let root = Arc::new(root.signed(signature.as_ref().filter(|_| site.can_sign))?);
            let source = Arc::new(source);
            let job =
                Job { task, source, root, digest, cancel, lease, transcript, is_trial: false };
            Ok(Rendered { job, module, signature })
        })
        .await
    }

    /// The job of `run`, for one of its slices.
    pub(super) async fn render_slice(
        &self,
        run: &Prepared,
        task: Arc<Task>,
        inputs: Inputs,
        signature: Option<Signature>,
    ) -> Result<Job, RunError> {
        let (driver, job) = (self.driver.clone(), run.job.clone());
        blocking(move || {
            let root = render::root_module(&task, &inputs, &driver.site(&task, &job.source))?;
            Ok(Job { root: Arc::new(root.signed(signature.as_ref())?), task, ..job })
        })
        .await
    }

    /// The digest of all that a run depends on, but for the instances that its module is given.
    pub(super) async fn common_digest(&self, run: &Prepared) -> Result<Digest, RunError> {
        let inputs = run.request.inputs.limited_to(&SliceMembers::new());
        let Job { task, source, root, .. } =
            self.render_slice(run, run.job.task.clone(), inputs.clone(), None).await?;
        let contents = source.local.as_ref().map(|local| module_digest(&local.files));
        Ok(self.desired(&task, &inputs, &root, contents, source.commit.as_deref()))
    }

    /// The digest of all that a run depends on. In a cluster it is the same on every member that
    /// would do the same, so that a new owner runs only what is due.
    fn desired(
        &self,
        task: &Task,
        inputs: &Inputs,
        root: &RootModule,
        contents: Option<Digest>,
        commit: Option<&str>,
    ) -> Digest {
        let is_shared = self.config.cluster.is_some();
        let files = root.files.iter().filter(|file| !(is_shared && file.has_places()));
        let requirements = Vec::from_iter(task.providers.iter().map(|it| &it.requirement));
        let module = (&task.module, &task.version, &task.arguments, task.links.exports_outputs);
        let digest = Digest::of(&(
            // Keyed, so that the digest is no way to test a guess at a secret.
            self.store.key().expose(),
            Vec::from_iter(files.map(|file| (file.name, file.essence()))),
            Vec::from_iter(root.env.iter().map(|(name, value)| (name, value.expose()))),
            inputs.trigger(),
            (module, requirements, contents),
            (self.config.driver.state_place(), self.driver.digest(task)),
            (!is_shared).then(|| task.working_dir.to_string_lossy()),
        ));
        // A task that has none of these keeps the digest that is stored for it.
        match (commit, &task.expressions, &task.spec.root) {
            (None, None, None) => digest,
            more => Digest::of(&(digest, more, &task.workspace, &task.backend_config)),
        }
    }

    fn identity(&self) -> Option<DaemonIdentity> {
        let Config { id, cluster, working_dir, .. } = &*self.config;
        self.is_daemon.then(|| DaemonIdentity {
            store: Digest::of(&("signature", self.store.key().expose())).short(),
            name: cluster.as_ref().map(|cluster| cluster.name.clone()).or_else(|| id.clone()),
            place: cluster.is_none().then(|| (host_name(), working_dir.to_string_lossy().into())),
        })
    }
}
