import { actionUrl, post } from "./server.js";
import { storage } from "./storage.js";

const SEND_AFTER_MS = 400;
const RETRY_MS = 4000;
// Each step of undo holds all ratings and notes, so a long trace keeps fewer of them over a reload.
const KEPT_FOR_UNDO = 5000;

const keyOf = (sheet) => `draft:${sheet.assignment}`;

/** What a draft builds on: nothing, or the ratings that it revises. */
function baseOf({ isSubmitted, stored, steps }) {
  return isSubmitted ? steps.map((_, step) => stored.ratings[step]).join() : "new";
}

/** Keeps every key press in the browser at once, and on the server soon after. */
export class Drafts {
  #timer = 0;
  #sending = Promise.resolve();

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Put back what this browser knows of a sheet, unless the server has something newer. */
  restore(sheet) {
    const draft = storage.get(keyOf(sheet));
    if (draft?.base !== baseOf(sheet)) return;
    // Active time only grows, so more of it means that another browser took the draft further.
    const isOvertaken = draft.sentMs !== null && sheet.activeMs > draft.sentMs;
    if (isOvertaken) return;
    sheet.work.moveTo(draft.cursor);
    sheet.activeMs = Math.max(sheet.activeMs, draft.activeMs);
    if (!draft.content) return;
    sheet.work.load(draft.content);
    sheet.work.history = draft.history;
    sheet.draftState = draft.sentMs === null ? "edited" : "saved";
    sheet.sentMs = draft.sentMs;
  }

  save(sheet, { edited }) {
    if (edited) sheet.draftState = "edited";
    this.#keep(sheet);
    if (sheet.draftState === "edited" && !sheet.isSubmitted) this.#sendSoon(sheet, SEND_AFTER_MS);
  }

  forget(sheet) {
    sheet.draftState = "none";
    storage.remove(keyOf(sheet));
  }

  #keep(sheet) {
    const { work, draftState, activeMs } = sheet;
    storage.set(keyOf(sheet), {
      base: baseOf(sheet),
      content: draftState === "none" ? null : work.content(),
      history: work.history.slice(-Math.ceil(KEPT_FOR_UNDO / work.ratings.length)),
      cursor: work.cursor,
      activeMs,
      sentMs: draftState === "saved" ? sheet.sentMs : null,
    });
  }

  #sendSoon(sheet, delay) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#sending = this.#sending.then(() => this.#send(sheet));
    }, delay);
  }

  async #send(sheet) {
    if (!["edited", "offline"].includes(sheet.draftState) || sheet.isSubmitted) return;
    sheet.draftState = "sending";
    sheet.sentMs = sheet.activeMs;
    const body = { ...sheet.work.content(), active_ms: sheet.sentMs };
    const { outcome, waitMs = 0 } = await post(actionUrl(sheet.assignment, "draft"), body);
    if (sheet.draftState !== "sending") return;
    sheet.draftState = outcome === "done" ? "saved" : "offline";
    this.#keep(sheet);
    if (outcome === "failed" || outcome === "signed_out") {
      this.#sendSoon(sheet, Math.max(RETRY_MS, waitMs));
    }
    this.onChange();
  }
}
