// Who is looking, which decides the buttons that they are shown. The daemon has the last word.

import { call } from "./api.js";

const ROLES = /** @type {const} */ (["viewer", "operator", "approver", "admin"]);

/** @type {Caller} */
export let caller = { actor: "", role: null };

export async function loadCaller() {
  const { actor, role } = await call("GET", "caller");
  caller = { actor, role };
}

/** Whether the viewer has this role, or a greater one. @param {Role} role */
export const actsAs = (role) => ROLES.indexOf(caller.role ?? "viewer") >= ROLES.indexOf(role);
