import { actionUrl, post } from "./server.js";
import { storage } from "./storage.js";

const SEND_AFTER_MS = 400;
const RETRY_MS = 4000;
// Each step of undo holds all ratings and notes, so a long trace keeps fewer of them over a reload.
const KEPT_FOR_UNDO = 5000;

// Kept apart, or a tab that has not heard of a submission would overwrite its revision.
const keyOf = ({ name, isSubmitted }) => `${isSubmitted ? "revision" : "draft"}:${name}`;

/** Keeps every key press in the browser at once, and on the server soon after. */
export class Drafts {
  #timer = 0;
  #sending = Promise.resolve();

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Put back what this browser knows of a sheet, unless the server has something newer. */
  restore(sheet) {
    const keys = [keyOf(sheet), keyOf({ name: sheet.name })];
    const key = keys.find((each) => storage.get(each)?.content) ?? keys[0];
    const draft = storage.get(key);
    if (!draft) return;
    sheet.draftKeys.add(key);
    const latest = sheet.versions.at(-1);
    const isOvertaken = !draft.versions.includes(latest) && sheet.hasStoredWork;
    if (isOvertaken && (draft.isSent || !draft.content)) return;
    if (isOvertaken) sheet.conflict = { ...sheet.current, isSeen: true };
    this.#load(sheet, { ...draft, isSent: draft.isSent && draft.versions.at(-1) === latest });
    if (isOvertaken) sheet.versions = draft.versions;
  }

  /** Catch up with another tab of this browser. Return whether it changed this sheet. */
  follow(sheet, key, draft) {
    const isSameWork =
      key === keyOf(sheet) &&
      draft?.content &&
      draft.versions.some((version) => sheet.versions.includes(version));
    if (isSameWork) {
      sheet.draftKeys.add(key);
      this.#load(sheet, draft);
    }
    return isSameWork;
  }

  save(sheet, { edited }) {
    if (edited) sheet.draftState = "edited";
    this.#keep(sheet);
    if (sheet.draftState === "edited" && !sheet.isSubmitted) this.#sendSoon(sheet, SEND_AFTER_MS);
  }

  forget(sheet) {
    sheet.draftState = "none";
    for (const key of sheet.draftKeys) storage.remove(key);
    sheet.draftKeys.clear();
  }

  #load(sheet, draft) {
    sheet.work.moveTo(draft.cursor);
    sheet.activeMs = Math.max(sheet.activeMs, draft.activeMs);
    if (!draft.content) return;
    sheet.work.load(draft.content);
    sheet.work.history = draft.history;
    sheet.draftState = draft.isSent ? "saved" : "edited";
    sheet.versions = draft.isSent
      ? draft.versions
      : [...new Set([...sheet.versions, ...draft.versions])];
  }

  #keep(sheet) {
    const { work, draftState, activeMs, versions } = sheet;
    const key = keyOf(sheet);
    // A tab that has only looked leaves another tab's work alone.
    if (draftState === "none" && storage.get(key)?.content) return;
    sheet.draftKeys.add(key);
    storage.set(key, {
      versions,
      content: draftState === "none" ? null : work.content(),
      history: work.history.slice(-Math.ceil(KEPT_FOR_UNDO / work.ratings.length)),
      cursor: work.cursor,
      activeMs,
      isSent: draftState === "saved",
    });
  }

  #sendSoon(sheet, delay) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#sending = this.#sending.then(() => this.#send(sheet));
    }, delay);
  }

  async #send(sheet) {
    const isDue = ["edited", "offline"].includes(sheet.draftState);
    if (!isDue || sheet.isSubmitted || sheet.conflict) return;
    sheet.draftState = "sending";
    const body = sheet.stamp({ ...sheet.work.content(), active_ms: sheet.activeMs });
    this.#keep(sheet);
    const { outcome, current, waitMs = 0 } = await post(actionUrl(sheet.assignment, "draft"), body);
    if (outcome === "done") sheet.acknowledge(body.version);
    if (sheet.draftState === "sending") {
      sheet.draftState = outcome === "done" ? "saved" : "offline";
      this.#keep(sheet);
    }
    if (sheet.draftState === "offline") {
      if (current && !sheet.versions.includes(current.version)) sheet.conflict = current;
      else if (outcome !== "refused" || current?.state === "open") {
        this.#sendSoon(sheet, Math.max(RETRY_MS, waitMs));
      }
    }
    this.onChange();
  }
}
