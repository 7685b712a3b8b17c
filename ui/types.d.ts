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

type Run = BriefRun & {
  start_time: string;
  inputs: Record<string, Record<"added" | "removed" | "changed", KeyList>>;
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
  running: { trigger: string; since: string } | null;
  runs: BriefRun[];
  owner?: string;
  stale?: Stale;
  skipped?: Skipped[];
  next_retry?: string;
  hold?: Hold;
  drift?: Pending;
  waiting_for?: string[];
  children?: { count: number };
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
  instance_id: string | null;
  node_condition: "unknown" | "no_node" | "several_nodes" | "joined" | "empty";
  nodes: string[];
  host: string | null;
  container_type: string | null;
  replaces: string | null;
  created: string;
  next_retry: string | null;
};

type Replies = {
  machine_sets: MachineSet[];
  machines: Machine[];
  runs: Run[];
  run: Run;
  inspect: { plan: string; changes_present: boolean; hold?: string; url?: string };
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

type Listeners = { [Kind in keyof Events]?: (data: Events[Kind]) => void };
type Child = Node | string | false | null | undefined;
