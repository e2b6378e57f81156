import { hint, paintBar, speakCursor } from "./bar.js";
import { startClock } from "./clock.js";
import { afterPaint, byId, element } from "./dom.js";
import { Drafts } from "./drafts.js";
import { VerdictGuard } from "./guard.js";
import { Outbox } from "./outbox.js";
import { post } from "./server.js";
import { Sheet } from "./sheet.js";
import { storage } from "./storage.js";

const KEPT_BEHIND = 20;
const ASK_AGAIN_MS = { failed: 3000, idle: 5000, marking: 150 };

/** Decides which trace is on the screen: the next, the one before, or none. */
export class Desk {
  sheet = null;
  panel = null;
  supplyTrouble = null;
  #ahead = null;
  #behind = [];
  #putAside = [];
  #isFetching = false;
  #isLeaving = false;
  #askAgain = 0;

  constructor(root) {
    this.config = root.dataset;
    this.stage = byId("stage");
    this.outbox = new Outbox(() => paintBar(this));
    this.drafts = new Drafts(() => paintBar(this));
    this.tick = startClock((elapsed) => {
      if (this.sheet) this.sheet.activeMs += elapsed;
    });
  }

  start() {
    const first = this.stage.firstElementChild;
    const sheet = "trace" in first.dataset ? this.#sheetFrom(first) : null;
    if (sheet && "reopened" in this.config) {
      this.#reopen(sheet);
    } else if (sheet && sheet.state !== "open") {
      this.#behind.push(sheet); // finished here, though the server has not heard yet
      this.#advance();
    } else if (sheet) {
      this.#show(sheet);
    } else {
      this.supply();
    }
    paintBar(this);
    this.outbox.send();
    storage.onChange((key, value) => this.#follow(key, value));
  }

  moved() {
    this.#refresh(false);
  }

  edited() {
    this.sheet.isWarned = false;
    this.sheet.guard.open();
    this.#refresh(true);
  }

  /** Scroll to what the keys now act on. */
  reveal() {
    this.sheet.view.reveal(this.panel?.element);
  }

  closePanel() {
    this.panel?.close();
    this.panel = null;
    this.sheet?.list.focus({ preventScroll: true });
  }

  submit(finish) {
    const { sheet } = this;
    sheet.stored = { ...sheet.work.submission(), finish, active_ms: sheet.activeMs };
    this.#send(sheet.isSubmitted ? "revise" : "submit", sheet.stamp(sheet.stored));
    sheet.state = "submitted";
    this.#leave();
  }

  /** Skip a new trace, or leave a submitted one as it was. */
  pass() {
    const { sheet } = this;
    if (sheet.isSubmitted) {
      sheet.work.load(sheet.stored);
      this.outbox.discard(this.outbox.refusedFor(sheet));
    } else {
      const { work, trace } = sheet;
      this.#send("skip", work.isBlank ? { trace } : sheet.stamp(work.content()));
      sheet.state = "skipped";
    }
    this.#leave();
  }

  /** End a conflict. The side that is not chosen is one undo away. */
  resolve({ keepThis }) {
    const { sheet } = this;
    const { work, conflict } = sheet;
    const sides = keepThis ? [conflict.work, work.content()] : [work.content(), conflict.work];
    this.closePanel();
    work.load(sides[0]);
    work.remember();
    work.load(sides[1]);
    Object.assign(sheet, { conflict: null, stored: conflict.work, versions: [conflict.version] });
    sheet.state = conflict.state === "submitted" ? "submitted" : "open";
    if (conflict.state === "skipped") this.#send("resume", { trace: sheet.trace });
    this.outbox.discard(this.outbox.refusedFor(sheet));
    this.outbox.send();
    this.#setAddress();
    this.drafts.forget(sheet);
    this.#refresh(keepThis);
  }

  back() {
    const earlier = this.#behind.pop();
    if (earlier) {
      if (this.sheet) this.#putAside.push(this.sheet);
      this.#reopen(earlier);
    } else {
      this.#backAfterReload();
    }
  }

  /** Keep one trace fetched ahead, or fetch the first if none is showing. */
  async supply() {
    clearTimeout(this.#askAgain);
    if (this.#isFetching || this.#ahead) return;
    this.#isFetching = true;
    const shown = this.sheet;
    const held = [shown, ...this.#putAside, ...this.outbox.waiting];
    const besides = [...new Set(held.filter(Boolean).map((each) => each.assignment))];
    const reply = await post(this.config.supply, { besides, ahead: shown !== null });
    this.#isFetching = false;

    this.supplyTrouble = reply.outcome === "done" || this.sheet ? null : reply;
    if (reply.outcome === "done") this.#receive(reply);
    if (this.sheet !== shown) this.supply();
    else if (reply.outcome !== "done") this.#askLater(reply.waitMs || ASK_AGAIN_MS.failed);
    else if (!this.sheet) this.#wait(this.stage.firstElementChild?.dataset.shortage);
    paintBar(this);
  }

  #receive({ text, headers }) {
    const arrival = element("div", { innerHTML: text }).firstElementChild;
    if (arrival && "trace" in arrival.dataset) {
      this.#ahead = this.#sheetFrom(arrival);
      if (!this.sheet) this.#advance();
    } else if (arrival?.dataset.go && !this.sheet) {
      this.#isLeaving = true;
      location.assign(arrival.dataset.go);
    } else if (arrival && !this.sheet) {
      const isNews = this.stage.firstElementChild?.dataset.shortage !== arrival.dataset.shortage;
      if (isNews) this.stage.replaceChildren(arrival);
    }
    const lost = (headers.get("Steplabel-Lost") ?? "").split(",").map(Number);
    if (lost.includes(this.sheet?.assignment) && this.sheet.work.isBlank) this.#advance();
  }

  /** What follows an exercise is known only once the server has it. */
  #wait(shortage) {
    const isSoon = shortage === "marking" && !this.outbox.trouble && !this.#isLeaving;
    this.#askLater(isSoon ? ASK_AGAIN_MS.marking : ASK_AGAIN_MS.idle);
  }

  #askLater(delay) {
    this.#askAgain = setTimeout(() => this.supply(), delay);
  }

  #sheetFrom(root) {
    const sheet = new Sheet(root, this.config.project);
    if (sheet.state === "reserved") sheet.state = "open";
    return this.#restore(sheet);
  }

  /** Put on a sheet what this browser has for its trace, and the server does not. */
  #restore(sheet) {
    const unsent = this.outbox.lastFor(sheet);
    const body = unsent?.body?.ratings ? unsent.body : null;
    const versions = body?.version ? [...body.based_on, body.version] : [];
    // What the server refused has not happened, so then its own word on the state stands.
    if (unsent?.refusal) {
      if (sheet.hasStoredWork && !versions.includes(sheet.current.version)) {
        sheet.conflict = { ...sheet.current, isSeen: true };
        sheet.versions = [...versions, ""];
      }
      sheet.work.load(body);
      sheet.draftState = "edited";
      return sheet;
    }
    if (unsent) sheet.state = { skip: "skipped", resume: "open" }[unsent.action] ?? "submitted";
    if (body) {
      sheet.work.load(body);
      sheet.stored = { ...sheet.work.content(), finish: body.finish };
      if (versions.length) sheet.versions = versions;
    }
    this.drafts.restore(sheet);
    return sheet;
  }

  #follow(key, value) {
    for (const other of [this.#ahead, ...this.#putAside, ...this.#behind]) {
      if (other) this.drafts.follow(other, key, value);
    }
    if (this.sheet && this.drafts.follow(this.sheet, key, value)) {
      this.closePanel();
      this.sheet.paint();
    }
    paintBar(this);
  }

  #reopen(sheet) {
    this.closePanel();
    const wasSkipped = sheet.state === "skipped";
    if (wasSkipped) sheet.state = "open";
    this.#show(sheet);
    if (wasSkipped) this.#send("resume", { trace: sheet.trace });
    const verdict = { give_up: "gave up on this trace", bad_problem: "called this a bad problem" };
    if (sheet.isSubmitted && verdict[sheet.stored.finish])
      hint(`You ${verdict[sheet.stored.finish]}.`);
  }

  #backAfterReload() {
    const last = storage.get(`last:${this.config.project}`);
    if (last && last !== this.sheet?.assignment && !this.#putAside.length) {
      location.assign(this.#pageOf(last));
    } else {
      hint("Earlier traces are under My labels.");
    }
  }

  #send(action, body) {
    const { sheet } = this;
    this.outbox.add(sheet, action, body, `${this.#pageOf(sheet.assignment)}?trace=${sheet.trace}`);
  }

  #leave() {
    this.drafts.forget(this.sheet);
    storage.set(`last:${this.config.project}`, this.sheet.assignment);
    this.#behind = [...this.#behind, this.sheet].slice(-KEPT_BEHIND);
    this.#advance();
  }

  #advance() {
    this.closePanel();
    let next = this.#putAside.pop();
    if (!next) [next, this.#ahead] = [this.#ahead, null];
    // It may have shown before, but the person has not asked for it.
    if (next) next.guard = null;
    // Work for it may have been refused since it was fetched.
    if (next?.work.isBlank && this.outbox.refusedFor(next).length) this.#restore(next);
    this.#show(next);
  }

  #show(sheet) {
    this.tick();
    this.sheet?.view.leave();
    this.sheet = sheet;
    this.stage.classList.add("arriving");
    this.stage.replaceChildren(sheet?.root ?? "");
    this.#setAddress();
    if (sheet) {
      sheet.guard ??= new VerdictGuard();
      sheet.view.enter();
      this.moved();
      sheet.list.focus({ preventScroll: true });
    }
    paintBar(this);
    afterPaint(() => {
      this.outbox.send();
      this.supply();
      this.stage.classList.remove("arriving");
    });
  }

  /** While revising, a reload must come back to this trace and not to the queue. */
  #setAddress() {
    const { sheet } = this;
    const page = sheet?.isSubmitted ? this.#pageOf(sheet.assignment) : this.config.home;
    if (location.pathname !== page) history.replaceState(null, "", page);
  }

  #refresh(edited) {
    const { sheet } = this;
    sheet.paint();
    this.reveal();
    this.drafts.save(sheet, { edited });
    paintBar(this);
    speakCursor(sheet);
  }

  #pageOf(assignment) {
    return `${this.config.home}${assignment}/`;
  }
}
