// What is worth saying of a task besides its hold and its runs.

import { command } from "./api.js";
import { ask } from "./confirm.js";
import { button, h, link, note } from "./dom.js";
import { obstacleToApproval } from "./hold.js";
import { actsAs } from "./role.js";
import { age, clock, countdown } from "./time.js";
import { freezeTerms, plural } from "./views.js";

/** @param {Task} task @param {string} path @returns {Child[]} */
export function notes(task, path) {
  const { stale, skipped, next_retry, next_cron_time, waiting_for, frozen, children } = task;
  /** @param {ConditionType} wanted */
  const messageOf = (wanted) => task.conditions.find(({ type }) => type === wanted)?.message;
  const [orphaned, rollingOut] = [messageOf("orphaned"), messageOf("rolling_out")];
  /** @param {string} kind @param {string} what @param {string} time */
  const coming = (kind, what, time) => note(kind, `${what} `, countdown(time), `: ${clock(time)}.`);
  return [
    orphaned && note("warn", `It is ${orphaned}.`),
    frozen && note("busy", freezeTerms(frozen)),
    frozen?.obstacle && note("warn", `Removals wait too, since ${frozen.obstacle}.`),
    retention(task, path),
    stale && note("warn", "Stale for ", age(stale.since), `: ${stale.reason}`),
    ...(skipped ?? []).map(skip),
    ...(children ? family(children) : []),
    rollingOut && !children && note("busy", `It waits: ${rollingOut}.`),
    next_retry && coming("warn", "The next try is due", next_retry),
    next_cron_time && coming("quiet", "The next cron time is", next_cron_time),
    waiting_for && note("busy", `Waiting for ${waiting_for.join(", ")}.`),
  ];
}

/** @param {Skipped} entry */
function skip({ service, namespace, key, field, reason, kept }) {
  const entry = key || [namespace, service].filter(Boolean).join("/");
  const fate = kept ? "It keeps what was last applied." : "It is left out.";
  return note("warn", `Skipped ${entry} (${field}): ${reason}. ${fate}`);
}

/** @param {ChildrenSummary} children */
function family({ count, failing, held, orphaned, refused, rollout }) {
  const troubles = Object.entries({ failing, held, orphaned }).filter(([, size]) => size);
  const sizes = [plural(count, "generated task"), ...troubles.map(([as, size]) => `${size} ${as}`)];
  const stopper = rollout?.stopped_by;
  return [
    note(troubles.length ? "warn" : "quiet", `${sizes.join(", ")}.`),
    ...(refused ?? []).map((why) => note("bad", why)),
    rollout &&
      note(
        stopper ? "warn" : "busy",
        `A change has reached ${rollout.updated} of ${rollout.total}`,
        ...(stopper ? [", and has stopped at ", link({ task: stopper }, stopper)] : []),
        ".",
      ),
  ];
}

/** @param {Task} task @param {string} path */
function retention(task, path) {
  if (!task.retained) return null;
  const { id, reason, instances, count, until } = task.retained;
  const size = plural(count, "instance");
  const release = () => {
    const more = count > instances.length ? [`and ${count - instances.length} more`] : [];
    const keys = h("pre", { class: "remove", tabindex: "0" }, [...instances, ...more].join("\n"));
    ask(`Remove ${size} from ${task.task_name}?`, [note("warn", reason), keys], "Remove", () =>
      command("POST", `${path}/approve`, { id }),
    );
  };
  const mayRelease = actsAs("approver") && !obstacleToApproval(task);
  return note(
    "warn",
    `It retains ${size} ${until ? `until ${clock(until)}` : "until a person decides"}: ${reason}. `,
    mayRelease && button("release", {}, release, "Let them go…"),
  );
}
