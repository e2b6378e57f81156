import { SITE_PATH } from "../address.js";
import { actionUrl, post } from "./server.js";
import { storage } from "./storage.js";

const RETRY_MS = [500, 1000, 2000, 4000];
const SLOW_MS = 2000;
const LOCK = `steplabel-outbox${SITE_PATH}`;

/** Sends submissions in order, and keeps each in the browser until the server has it. */
export class Outbox {
  /** Why sending is held up, or null. */
  trouble = null;
  /** What the server had to say of a submission that it stored. */
  notice = "";
  #failures = 0;
  #retry = 0;
  #isSending = false;

  constructor(onChange) {
    this.onChange = onChange;
  }

  get entries() {
    return storage
      .keys("outbox:")
      .map((key) => ({ ...storage.get(key), key }))
      .sort((one, other) => one.order - other.order);
  }

  get waiting() {
    return this.entries.filter((entry) => !entry.refusal);
  }

  get refused() {
    return this.entries.filter((entry) => entry.refusal);
  }

  lastFor(traceView) {
    return this.entries.findLast((entry) => isFor(entry, traceView));
  }

  /** Keep an entry. It goes out at the next `send`. */
  add(traceView, action, body, page) {
    const { assignment, name, opening } = traceView;
    const order = (this.entries.at(-1)?.order ?? 0) + 1;
    storage.set(`outbox:${assignment}:${Date.now()}:${order}`, {
      order,
      assignment,
      name,
      opening,
      action,
      body,
      page,
    });
    this.discard(this.refusedFor(traceView));
  }

  refusedFor(traceView) {
    return this.refused.filter((entry) => isFor(entry, traceView));
  }

  discard(entries) {
    for (const entry of entries) storage.remove(entry.key);
    this.onChange();
  }

  async send() {
    if (this.#isSending) return;
    this.#isSending = true;
    clearTimeout(this.#retry);
    // Two tabs share these entries, and must not send them in different orders.
    await (navigator.locks?.request(LOCK, () => this.#drain()) ?? this.#drain());
    this.#isSending = false;
    if (this.trouble) {
      const delay = RETRY_MS[Math.min(this.#failures++, RETRY_MS.length - 1)];
      this.#retry = setTimeout(() => this.send(), Math.max(delay, this.trouble.waitMs ?? 0));
    } else if (this.waiting.length) {
      this.send();
    }
  }

  /**
   * Try each entry once. One that fails holds back only those on the same assignment, unless the
   * server asks for a pause.
   */
  async #drain() {
    const heldBack = new Set();
    let trouble = null;
    for (const entry of this.waiting) {
      if (heldBack.has(entry.assignment)) continue;
      const reply = await this.#post(entry);
      if (reply.outcome === "failed" || reply.outcome === "signed_out") {
        heldBack.add(entry.assignment);
        this.#report(reply);
        trouble = reply;
        if (reply.waitMs) break;
        continue;
      }
      // A bare skip loses nothing. Refused work stays until the person decides.
      const isKept = reply.outcome === "refused" && entry.body?.ratings;
      if (reply.text?.includes('"is_archived":true')) this.notice = JSON.parse(reply.text).warning;
      if (isKept) storage.set(entry.key, { ...entry, refusal: reply.cause });
      else storage.remove(entry.key);
      document.body.dispatchEvent(new Event("saved"));
    }
    if (!trouble) this.#failures = 0;
    this.#report(trouble);
  }

  async #post({ assignment, action, body }) {
    const slow = setTimeout(() => {
      this.#report(this.trouble ?? { outcome: "failed", cause: "The server is slow to answer." });
    }, SLOW_MS);
    const reply = await post(actionUrl(assignment, action), body);
    clearTimeout(slow);
    return reply;
  }

  #report(trouble) {
    this.trouble = trouble;
    this.onChange();
  }
}

/** Refused work goes with its trace, under whatever id that is handed out again. */
function isFor({ assignment, name, refusal }, traceView) {
  const isSameId = assignment === traceView.assignment;
  return name ? name === traceView.name && (isSameId || Boolean(refusal)) : isSameId;
}
