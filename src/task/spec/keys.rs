//! Every key of a task. A new key is a line here; see `block!` for the syntax, and [`SpecKey`] for
//! the rules that a line can have. A key's comment is its description in the OpenAPI document.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::block::{block, words};
use super::key::{Redaction, SpecKey, ValueType, scoped};
use super::value::{SpecBlock, SpecValue};
use crate::task::{
    Addresses, ExtraAttribute, ForEach, Health, Schedule, Secret, StringMap, TaskName, Values,
};

const HOUR: Duration = Duration::from_secs(3600);

block! {
    /// A `task` block. It serialises as that block in JSON, secrets included, and leaves out each
    /// key that is at its default.
    TaskSpec {
        name: TaskName = unnamed() => required();
        /// The name that the task had before. It goes on with that task's state.
        moved_from: Option<TaskName>;
        description: String => always_shown();
        enabled: bool = true => always_shown();
        /// A Terraform module source. A task needs this or `root`.
        module: String => formerly("source").check(module_source)
            .redact(Redaction::Urls).for_sets();
        /// The module's version.
        version: Option<String> => always_shown().for_sets();
        /// The directory of a root module, which runs with its own backend and providers.
        root: Option<String>;
        /// The root's workspace.
        workspace: Option<String>;
        /// Files for `-backend-config`, from the root's directory.
        backend_config: Vec<String> => few();
        /// Each is `NAME` or `NAME.ALIAS`.
        providers: Vec<String> => always_shown().few().for_sets();
        /// Exactly one kind.
        condition: ConditionSpec => labelled().always_shown()
            .single("make this a `module_input`, or a task of its own");
        module_input: ModuleInputSpec => labelled().always_shown().formerly("source_input");
        /// Names of services, or ids of top-level `service` blocks.
        services: Vec<String> => deprecated().file_only();
        /// In the API, `0s` means unset.
        buffer_period: Option<BufferSpec>;
        /// Each is an HCL or JSON literal in a string. In a reply, a secret reads `(hidden)`.
        variables: Values => typed(ValueType::Arguments(Box::new(String::value_type())))
            .redact(Redaction::Variables).always_shown();
        variable_files: Vec<String> => few().file_only().for_sets();
        /// The names of the variables that replies give as `(hidden)`, though a plan may show them.
        hidden_variables: BTreeSet<String> => write_only().for_sets();
        /// The names of the variables that no reply, plan or log may show.
        sensitive_variables: BTreeSet<String> => write_only().for_sets();
        /// The module's arguments, of any type. No name is also that of a variable.
        arguments: Values => redact(Redaction::Recognised).for_sets();
        /// The module's variables, each a Terraform expression in a string, in place of `services`.
        expressions: Option<Values> => named("inputs").redact(Redaction::Expressions)
            .typed(ValueType::Arguments(Box::new(String::value_type())));
        /// Makes a task for each `service`, `namespace` or value of `meta.KEY` that the condition matches.
        for_each: Option<ForEach>;
        /// Splits the task's instances over several states, with this many in each.
        slice_size: Option<usize> => check(at_least_one);
        working_dir: Option<String> => file_only();
        depends_on: Vec<TaskName>;
        /// The limit for one run, its hooks included.
        timeout: Duration = HOUR => positive().for_sets();
        /// Tasks with the same lock never run at the same time.
        lock: Option<String>;
        retry: RetrySpec => for_sets();
        drift: Option<DriftPolicy>;
        guard: Guard;
        removal: RemovalSpec;
        /// By event, a hook or a list of them.
        hook: HooksSpec => labelled().for_sets();
        /// Deprecated: it belongs in `terraform_cloud_workspace`.
        terraform_version: Option<String> => deprecated().write_only().check(whole_version)
            .for_sets();
        /// With the `terraform-cloud` driver.
        terraform_cloud_workspace: WorkspaceSpec => for_sets();
    }
}

block! {
    ConditionSpec {
        services: Option<Box<InputSpec>>;
        catalog_services: Option<Box<InputSpec>> => named("catalog-services");
        consul_kv: Option<Box<InputSpec>> => named("consul-kv");
        nodes: Option<Box<InputSpec>>;
        schedule: Option<ScheduleSpec>;
    }
}

block! {
    ModuleInputSpec {
        services: Option<Box<InputSpec>>;
        consul_kv: Option<Box<InputSpec>> => named("consul-kv");
        nodes: Option<Box<InputSpec>>;
        /// The outputs of the tasks in `depends_on`.
        outputs: Option<OutputsSpec>;
    }
}

block! {
    /// A condition or `module_input` that reads a catalog.
    InputSpec {
        names: Vec<String> => only(&["services"]);
        regexp: Option<String> => only(&["services", "catalog-services"]).may_be_empty();
        path: Option<String> => only(&["consul-kv"]).required().may_be_empty();
        recurse: bool => only(&["consul-kv"]).always_shown();
        cts_user_defined_meta: StringMap => only(&["services"]).always_shown();
        /// Attributes of instances, or keys in them, whose changes do not run the task.
        ignore_changes: Vec<String> => only(&["services"]);
        /// Takes the instances whose worst check has one of these. By default, the passing ones.
        statuses: Vec<Health> => only(&["services"]);
        /// What each instance has beyond the attributes of CTS.
        attributes: Vec<ExtraAttribute> => only(&["services"]);
        /// A name, or a list of names to join. Replies leave it out if it is `consul`.
        catalog: Option<Vec<String>> => one_or_more();
        /// Options for one catalog each.
        from: BTreeMap<String, QueryOptions> => labelled();
        use_as_module_input: bool = true => only(&["condition"]).always_shown()
            .formerly("source_includes_var");
        ..options: QueryOptions
    }
}

block! {
    /// The keys that only some catalogs honour.
    QueryOptions {
        datacenter: Option<String>;
        namespace: Option<String>;
        filter: Option<String> => only(&["services", "nodes"]);
        node_meta: StringMap => only(&["catalog-services", "nodes"]);
        label_selector: Option<String>;
        field_selector: Option<String>;
        port_name: Option<String> => only(&["services"]);
        addresses: Option<Addresses> => only(&["services"]);
    }
}

words!(Addresses, "kind of address": "pod" => Pods, "node_port" => NodePorts, "load_balancer" => LoadBalancers);

words!(Health, "status": "passing" => Passing, "warning" => Warning, "critical" => Critical, "maintenance" => Maintenance);
words!(ExtraAttribute, "attribute": "weight" => Weight, "checks" => Checks, "annotations" => Annotations);

block! {
    ScheduleSpec {
        cron: Option<Schedule> => required().may_be_empty();
    }
}

block! {
    OutputsSpec {}
}

block! {
    /// A top-level `service` block, which the deprecated `services` list can refer to.
    ServiceSpec {
        name: Option<String> => required().may_be_empty();
        id: Option<String>;
        cts_user_defined_meta: StringMap;
        ..options: QueryOptions
    }
}

block! {
    /// What is unset is inherited, by rules that differ between the top level and a task.
    #[derive(Copy)]
    BufferSpec {
        enabled: Option<bool>;
        min: Option<Duration>;
        max: Option<Duration>;
    }
}

block! {
    /// When entries may leave the task's inputs. What is unset comes from the top level.
    #[derive(Copy)]
    RemovalSpec {
        /// Whether a service that loses all its instances keeps those last applied.
        protect: Option<bool>;
        /// How long they stay, if they were deregistered.
        grace: Option<Duration>;
        /// How long an instance must be failing or gone before it is removed.
        delay: Option<Duration>;
        /// How long an instance that was removed must pass before it is added again.
        return_delay: Option<Duration>;
        /// How much of a service may go within `window`.
        max_percent: Option<usize> => check(percentage);
        window: Option<Duration> => positive();
        /// How long after its services have gone a generated task is destroyed. By default, never.
        destroy_after: Option<Duration> => positive();
    }
}

block! {
    #[derive(Copy)]
    RetrySpec {
        min: Option<Duration> => positive();
        max: Option<Duration> => positive();
    }
}

block! {
    #[derive(Copy, Eq)]
    DriftPolicy {
        interval: Duration = HOUR => positive().always_shown();
        repair: bool => always_shown();
    }
}

block! {
    /// What holds a run for a person to look at. The default holds nothing.
    #[derive(Copy, Eq, Serialize)]
    Guard {
        min_instances: Option<usize>;
        max_shrink_percent: Option<usize> => check(percentage);
        max_destroy: Option<usize>;
        approval: Approval;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    #[default]
    Never,
    /// A plan needs approval if it deletes or replaces anything.
    Destroy,
    Always,
}

words!(Approval, "approval": "never" => Never, "destroy" => Destroy, "always" => Always);

block! {
    HooksSpec {
        before_reconcile: Vec<HookSpec> => one_or_more().check(one_action).only(&["machine_set"]);
        after_reconcile: Vec<HookSpec> => one_or_more().check(one_action).only(&["machine_set"]);
        before_apply: Vec<HookSpec> => one_or_more().check(one_action);
        after_apply: Vec<HookSpec> => one_or_more().check(one_action);
        on_failure: Vec<HookSpec> => one_or_more().check(one_action);
        on_hold: Vec<HookSpec> => one_or_more().check(one_action);
        on_drift: Vec<HookSpec> => one_or_more().check(one_action).only(&["task"]);
    }
}

block! {
    HookSpec {
        /// A program and its arguments. In a reply, each argument reads `(hidden)`.
        command: Option<Vec<String>> => check(command).redact(Redaction::AllButFirst);
        /// In place of `command`. In a reply, it reads `(hidden)`.
        url: Option<Secret> => may_be_empty().check(http_url);
        timeout: Duration = Duration::from_secs(60) => positive().always_shown();
    }
}

block! {
    WorkspaceSpec {
        execution_mode: ExecutionMode;
        agent_pool_id: Option<String>;
        agent_pool_name: Option<String>;
        terraform_version: Option<String> => check(whole_version);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExecutionMode {
    #[default]
    Remote,
    Agent,
}

words!(ExecutionMode, "execution mode": "remote" => Remote, "agent" => Agent, "" => Remote);

/// The keys of a `task` block.
pub static TASK_KEYS: LazyLock<Vec<SpecKey>> =
    LazyLock::new(|| scoped(TaskSpec::keys(), &["task"]));

/// The keys that a `machine_set` block shares with a task.
pub static SET_KEYS: LazyLock<Vec<SpecKey>> = LazyLock::new(|| {
    scoped(TaskSpec::keys(), &["machine_set"]).into_iter().filter(|key| key.is_for_sets).collect()
});

/// The keys of a `service` block.
pub static SERVICE_KEYS: LazyLock<Vec<SpecKey>> =
    LazyLock::new(|| scoped(ServiceSpec::keys(), &["services"]));

impl Serialize for TaskSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

/// Stands in for a missing name, so that the rest of the task can still be checked.
fn unnamed() -> TaskName {
    "_".parse().expect("`_` is an identifier")
}

fn expect(holds: bool, message: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(message) }
}

fn module_source(source: &Value) -> Result<(), &'static str> {
    let is_written = source.as_str().is_some_and(|text| !text.trim().is_empty());
    expect(is_written, "expected the source of a Terraform module")
}

fn whole_version(version: &Value) -> Result<(), &'static str> {
    let is_whole = version.as_str().is_some_and(|text| semver::Version::parse(text).is_ok());
    expect(is_whole, "expected a whole version, such as \"1.14.3\"")
}

fn at_least_one(number: &Value) -> Result<(), &'static str> {
    expect(number.as_u64().is_some_and(|number| number > 0), "expected at least 1")
}

fn percentage(number: &Value) -> Result<(), &'static str> {
    expect(number.as_u64().is_some_and(|number| number <= 100), "expected at most 100")
}

fn command(words: &Value) -> Result<(), &'static str> {
    let has_program = words[0].as_str().is_some_and(|program| !program.is_empty());
    expect(has_program, "expected a program and its arguments")
}

fn http_url(url: &Value) -> Result<(), &'static str> {
    let url = url.as_str().and_then(|text| reqwest::Url::parse(text).ok());
    let is_http = url.is_some_and(|url| ["http", "https"].contains(&url.scheme()));
    expect(is_http, "expected an http:// or https:// URL")
}

fn one_action(hook: &Value) -> Result<(), &'static str> {
    let has_one = hook["command"].is_null() != hook["url"].is_null();
    expect(has_one, "a hook needs exactly one of `command` and `url`")
}
