// The daemon's API. The token travels in a header and never in an address, which is why streams
// are read with fetch and not with EventSource.

const TOKEN = "tfsync-token";
/** The daemon writes at least every ten seconds. */
const SILENCE_MS = 25_000;
const RETRY_MS = 2000;
/** A browser has six connections to a host, so no request may keep one for long. */
const PATIENCE_MS = 20_000;

export class Refusal extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

/** @param {string} path @param {RequestInit} options */
async function send(path, options) {
  const headers = new Headers(options.headers);
  headers.set("Content-Type", "application/json");
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const { code = "unknown", message = `HTTP ${response.status}` } = body?.error ?? {};
  throw new Refusal(code, message);
}

/**
 * @template [T=Replies]
 * @param {string} method @param {string} path @param {object} [body] @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function call(method, path, body, signal = AbortSignal.timeout(PATIENCE_MS)) {
  return (await send(path, { method, body: JSON.stringify(body), signal })).json();
}

/**
 * The daemon answers within a second, with `pending` if it is still carrying the command out.
 * @param {string} method @param {string} path @param {object} [body] @returns {Promise<Answer>}
 */
export async function command(method, path, body) {
  const options = { method, body: JSON.stringify(body), headers: { Prefer: "respond-async" } };
  try {
    return await (
      await send(path, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) })
    ).json();
  } catch (error) {
    if (error instanceof Refusal) throw error;
    throw new Refusal("outcome_unknown", "tfsync did not answer; it may have been carried out");
  }
}

/** Unlike an event, it has the text of plans. @param {string} name @returns {Promise<Task>} */
export async function statusOf(name) {
  /** @type {Record<string, Task>} */
  const reply = await call("GET", `status/tasks/${encodeURIComponent(name)}`);
  return reply[name];
}

/** @param {unknown} error */
export const reasonOf = (error) =>
  error instanceof Refusal ? error.message : "tfsync did not answer";

/**
 * Hands a stream's events to `listeners`, and connects again whenever it ends, until `signal`.
 * @param {string} path @param {Listeners} listeners @param {AbortSignal} signal
 * @param {(error: unknown) => void} [lost]
 */
export async function follow(path, listeners, signal, lost) {
  while (!signal.aborted) {
    const error = await read(path, listeners, signal).catch((error) => error);
    if (signal.aborted) return;
    lost?.(error);
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

/** @param {string} path @param {Listeners} listeners @param {AbortSignal} signal */
async function read(path, listeners, signal) {
  const attempt = new AbortController();
  let watchdog = setTimeout(() => attempt.abort(), SILENCE_MS);
  try {
    const { body } = await send(path, { signal: AbortSignal.any([signal, attempt.signal]) });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => attempt.abort(), SILENCE_MS);
      const frames = (rest + chunk.value).split("\n\n");
      rest = frames.pop() ?? "";
      for (const frame of frames) {
        const [, kind, data] = /^event: (\w+)\ndata: (.*)$/s.exec(frame) ?? [];
        if (kind) listeners[/** @type {keyof Events} */ (kind)]?.(JSON.parse(data));
      }
    }
  } finally {
    clearTimeout(watchdog);
    attempt.abort();
  }
}
