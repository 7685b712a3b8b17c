// The parts of the API's replies that the page reads. Times are RFC 3339.

type Result = "applied" | "unchanged" | "held" | "rejected" | "drifted" | "failed";
type Changes = { add: number; change: number; destroy: number };
type Stale = { since: string; reason: string };
type Skipped = Record<"service" | "namespace" | "key" | "field" | "reason", string> & {
  kept: number;
};
type ConditionType =
  | "orphaned"
  | "disabled"
  | "unconfigured"
  | "held"
  | "failing"
  | "rejected"
  | "stale"
  | "frozen"
  | "drifted"
  | "retaining"
  | "skipping"
  | "rolling_out"
  | "waiting"
  | "starting";
type Condition = { type: ConditionType; message: string; since?: string };
type Catalog = { name: string; stale: Stale | null };
type Pending = { since: string; changes: Changes; plan?: string; url?: string };
type Hold = Pending & { id: string; reason: string; can_restore: boolean };
type KeyList = { count: number; keys: string[] };
type BriefRun = { id: string; trigger: string; result: Result; end_time: string };

type Identity = { service: string; id: string; node: string; address: string; port: number };
type ChangeKind = "added" | "removed" | "changed";

type EntryChange = {
  variable: string;
  key: string;
  change: ChangeKind;
  instance?: Identity;
  reason?: string;
  values?: { field: string; old: string | null; new: string | null }[];
};

type InstanceEvent = { time: string; change: ChangeKind; reason: string; run: string };

type Explanation = Identity & {
  task: string;
  key: string;
  state: "applied" | "adding" | "removing" | "retained" | "excluded";
  reason: string;
  since: string | null;
  history?: InstanceEvent[];
};

type FreezeTerms = { id: string; reason: string; until: string; allow: string[] };
type Freeze = FreezeTerms & { tasks: string[]; actor: string | null };
type Role = "viewer" | "operator" | "approver" | "admin";
type Caller = { actor: string; role: Role | null };

type AuditEntry = Record<"id" | "time" | "actor" | "action", string> &
  Record<"address" | "task" | "reason", string | null> & {
    replicas?: number;
    allowed: boolean;
    status: number | null;
  };

type ChildrenSummary = Record<"count" | "failing" | "held" | "orphaned", number> & {
  refused?: string[];
  rollout?: { updated: number; total: number; stopped_by?: string };
};

type CurrentRun = { trigger: string; since: string };

type Run = BriefRun & {
  actor?: string;
  entries?: EntryChange[];
  start_time: string;
  inputs: Record<string, Record<ChangeKind, KeyList>>;
  module_change?: {
    to: { source: string; version: string | null; contents: string | null; commit?: string };
  };
  unaccounted?: string[];
  changes?: Changes;
  error?: string;
  reason?: string;
  output?: string;
};

type Task = {
  task_name: string;
  status: "successful" | "errored" | "critical" | "unknown";
  phase: "idle" | "buffering" | "queued" | "running" | "retrying" | "held";
  enabled: boolean;
  conditions: Condition[];
  instances: number | null;
  inputs_time: string | null;
  running: CurrentRun | null;
  runs: BriefRun[];
  owner?: string;
  stale?: Stale;
  skipped?: Skipped[];
  next_retry?: string;
  hold?: Hold;
  drift?: Pending;
  waiting_for?: string[];
  description?: string;
  pool?: Record<"applied" | "adding" | "removing" | "changing", number>;
  next_cron_time?: string;
  retained?: {
    id: string;
    reason: string;
    instances: string[];
    count: number;
    until: string | null;
  };
  frozen?: FreezeTerms & { obstacle?: string };
  parent?: string;
  children?: ChildrenSummary;
};

type Member = {
  id: string;
  address: string;
  healthy: boolean;
  leaving: boolean;
  configuration: string;
  tasks: string[];
};

type Cluster = {
  answered_by: string;
  members: Member[];
  unowned_tasks: string[];
  machine_sets: string[];
  configurations_differ: boolean;
  trouble?: string;
};

type SetHold = {
  id: string;
  reason: string;
  create: number;
  replace: string[];
  retire: { id: string; reason: string }[];
};

type MachineSet = {
  name: string;
  configured: boolean;
  replicas: number | null;
  alive: number;
  successors: number;
  failed: number;
  frozen?: FreezeTerms;
  host_set: string | null;
  hold: SetHold | null;
  stale: Stale | null;
  error: string | null;
  conditions: Condition[];
};

type Machine = {
  id: string;
  set: string;
  life: "alive" | "dying" | "dead";
  reason: string | null;
  status: string;
  message: string;
  failed: boolean;
  instance_id: string | null;
  node_condition: "unknown" | "no_node" | "several_nodes" | "joined" | "empty";
  nodes: string[];
  host: string | null;
  container_type: string | null;
  replaces: string | null;
  created: string;
  next_retry: string | null;
};

type MachineRun = { running: string | null; run: Run | null };
type Inspection = { plan: string; changes_present: boolean; hold?: string; url?: string };
/** To a command. */
type Answer = { pending?: boolean };

type Replies = Caller & {
  matches: Explanation[];
  instances: Explanation[];
  count: number;
  warnings?: string[];
  freezes: Freeze[];
  entries: AuditEntry[];
  machine_sets: MachineSet[];
  machines: Machine[];
  runs: Run[];
  run: Run;
  inspect: Inspection;
};

type Events = {
  task: Task;
  removed: { task_name: string };
  catalogs: { catalogs: Catalog[] };
  cluster: Cluster;
  machine: Machine;
  ready: { time: string };
  output: { since: string; text: string };
  append: { text: string };
};

// The page's own.

type Listeners = { [Kind in keyof Events]?: (data: Events[Kind]) => void };
type Child = Node | string | false | null | undefined;
type Page = "tasks" | "machines" | "explain" | "freezes" | "audit";
/** The state and the children that `draw` takes. */
type Drawing = [unknown, () => Child[]];
type Listing = { load(changed: () => void): Promise<Drawing> };

/** What the parts of a task's view share. */
type TaskControls = {
  path: string;
  refresh(): void;
  /** A button for a command, which says so if that fails or has no answer yet. */
  action(
    key: string,
    label: string,
    attributes: Record<string, string>,
    act: () => Promise<Answer>,
  ): HTMLElement;
  /** What those buttons depend on. */
  state(): unknown;
};
