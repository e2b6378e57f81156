import { actionUrl, post } from "./server.js";
import { storage } from "./storage.js";

const SEND_AFTER_MS = 400;
const RETRY_MS = 4000;

const keyOf = (sheet) => `draft:${sheet.assignment}`;

/** Keeps every key press in the browser at once, and on the server soon after. */
export class Drafts {
  #timer = 0;
  #sending = Promise.resolve();

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Put back what this browser knows of a sheet and the server may not. */
  restore(sheet) {
    const draft = storage.get(keyOf(sheet));
    if (!draft || draft.isSubmitted !== sheet.isSubmitted) return;
    const { work } = sheet;
    // A draft that reached the server may since have been continued in another browser.
    const isOvertaken = draft.isOnServer && sheet.activeMs > draft.activeMs;
    if (isOvertaken) return;
    work.load(draft.content);
    work.history = draft.history;
    work.moveTo(draft.cursor);
    sheet.activeMs = draft.activeMs;
    sheet.draftState = draft.isOnServer ? "saved" : draft.isEdited ? "edited" : "none";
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
    const { work, draftState, isSubmitted, activeMs } = sheet;
    storage.set(keyOf(sheet), {
      content: work.content(),
      history: work.history,
      cursor: work.cursor,
      activeMs,
      isSubmitted,
      isEdited: draftState !== "none",
      isOnServer: draftState === "saved",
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
    const body = { ...sheet.work.content(), active_ms: sheet.activeMs };
    const { outcome } = await post(actionUrl(sheet.assignment, "draft"), body);
    if (sheet.draftState !== "sending") return;
    sheet.draftState = outcome === "done" ? "saved" : "offline";
    this.#keep(sheet);
    if (outcome === "failed" || outcome === "signed_out") this.#sendSoon(sheet, RETRY_MS);
    this.onChange();
  }
}
