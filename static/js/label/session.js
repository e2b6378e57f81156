import { hint, paintBar, speakCursor } from "./bar.js";
import { afterPaint, byId, element } from "./dom.js";
import { Drafts } from "./drafts.js";
import { VerdictGuard } from "./guard.js";
import { Outbox } from "./outbox.js";
import { post } from "./server.js";
import { storage } from "./storage.js";
import { TraceView } from "./trace_view.js";

const MAX_PREVIOUS = 20;
const ASK_AGAIN_MS = { failed: 3000, idle: 5000, marking: 150 };

/** Decides which trace is on the screen: the next, the one before, or none. */
export class Session {
  traceView = null;
  panel = null;
  fetchTrouble = null;
  #prefetched = null;
  #previous = [];
  #suspended = [];
  #isFetching = false;
  #isLeaving = false;
  #askAgain = 0;

  constructor(root) {
    this.config = root.dataset;
    this.stage = byId("stage");
    this.outbox = new Outbox(() => paintBar(this));
    this.drafts = new Drafts(() => paintBar(this));
    this.tick = startClock((elapsed) => {
      if (this.traceView) this.traceView.activeMs += elapsed;
    });
  }

  start() {
    const first = this.stage.firstElementChild;
    const traceView = "trace" in first.dataset ? this.#viewFrom(first) : null;
    if (traceView && "reopened" in this.config) {
      this.#reopen(traceView);
    } else if (traceView && traceView.state !== "open") {
      this.#previous.push(traceView); // finished here, though the server has not heard yet
      this.#advance();
    } else if (traceView) {
      this.#show(traceView);
    } else {
      this.fetchNext();
    }
    paintBar(this);
    this.outbox.send();
    storage.onChange((key, value) => this.#follow(key, value));
  }

  moved() {
    this.#refresh(false);
  }

  edited() {
    this.traceView.isWarned = false;
    this.traceView.guard.open();
    this.#refresh(true);
  }

  /** Scroll to what the keys now act on. */
  reveal() {
    this.traceView.viewport.reveal(this.panel?.element);
  }

  closePanel() {
    this.panel?.close();
    this.panel = null;
    this.traceView?.list.focus({ preventScroll: true });
  }

  submit(finish) {
    const { traceView } = this;
    traceView.stored = { ...traceView.work.submission(), finish, active_ms: traceView.activeMs };
    this.#send(
      traceView.isSubmitted ? "revise" : "submit",
      traceView.withVersion(traceView.stored),
    );
    traceView.state = "submitted";
    this.#leave();
  }

  /** Skip a new trace, or leave a submitted one as it was. */
  skip() {
    const { traceView } = this;
    if (traceView.isSubmitted) {
      traceView.work.load(traceView.stored);
      this.outbox.discard(this.outbox.refusedFor(traceView));
    } else {
      const { work, trace } = traceView;
      this.#send("skip", work.isBlank ? { trace } : traceView.withVersion(work.content()));
      traceView.state = "skipped";
    }
    this.#leave();
  }

  /** End a conflict. The side that is not chosen is one undo away. */
  resolve({ keepThis }) {
    const { traceView } = this;
    const { work, conflict } = traceView;
    const sides = keepThis ? [conflict.work, work.content()] : [work.content(), conflict.work];
    this.closePanel();
    work.load(sides[0]);
    work.remember();
    work.load(sides[1]);
    Object.assign(traceView, {
      conflict: null,
      stored: conflict.work,
      versions: [conflict.version],
    });
    traceView.state = conflict.state === "submitted" ? "submitted" : "open";
    if (conflict.state === "skipped") this.#send("resume", { trace: traceView.trace });
    this.outbox.discard(this.outbox.refusedFor(traceView));
    this.outbox.send();
    this.#setAddress();
    this.drafts.forget(traceView);
    this.#refresh(keepThis);
  }

  back() {
    const earlier = this.#previous.pop();
    if (earlier) {
      if (this.traceView) this.#suspended.push(this.traceView);
      this.#reopen(earlier);
    } else {
      this.#backAfterReload();
    }
  }

  /** Keep one trace fetched ahead, or fetch the first if none is showing. */
  async fetchNext() {
    clearTimeout(this.#askAgain);
    if (this.#isFetching || this.#prefetched) return;
    this.#isFetching = true;
    const shown = this.traceView;
    const hadUnsent = this.outbox.waiting.length > 0;
    const held = [shown, ...this.#suspended, ...this.outbox.waiting];
    const exclude = [...new Set(held.filter(Boolean).map((each) => each.assignment))];
    const reply = await post(this.config.nextTrace, { exclude, prefetch: shown !== null });
    this.#isFetching = false;

    this.fetchTrouble = reply.outcome === "done" || this.traceView ? null : reply;
    if (reply.outcome === "done") this.#receive(reply);
    if (this.traceView !== shown) this.fetchNext();
    else if (reply.outcome !== "done") this.#askLater(reply.waitMs || ASK_AGAIN_MS.failed);
    else if (!this.traceView) this.#wait(hadUnsent);
    paintBar(this);
  }

  #receive({ text, headers }) {
    const received = element("div", { innerHTML: text }).firstElementChild;
    if (received && "trace" in received.dataset) {
      this.#prefetched = this.#viewFrom(received);
      if (!this.traceView) this.#advance();
    } else if (received?.dataset.go && !this.traceView) {
      this.#isLeaving = true;
      location.assign(received.dataset.go);
    } else if (received && !this.traceView) {
      const isNews =
        this.stage.firstElementChild?.dataset.emptyReason !== received.dataset.emptyReason;
      if (isNews) this.stage.replaceChildren(received);
    }
    const lost = (headers.get("Steplabel-Lost") ?? "").split(",").map(Number);
    if (lost.includes(this.traceView?.assignment) && this.traceView.work.isBlank) this.#advance();
  }

  /** What follows an exercise or the last trace is known only once the server has it. */
  #wait(hadUnsent) {
    const isMarking = this.stage.firstElementChild?.dataset.emptyReason === "marking";
    const isSoon = (isMarking || hadUnsent) && !this.outbox.trouble && !this.#isLeaving;
    this.#askLater(isSoon ? ASK_AGAIN_MS.marking : ASK_AGAIN_MS.idle);
  }

  #askLater(delay) {
    this.#askAgain = setTimeout(() => this.fetchNext(), delay);
  }

  #viewFrom(root) {
    const traceView = new TraceView(root, this.config.project);
    if (traceView.state === "reserved") traceView.state = "open";
    return this.#restore(traceView);
  }

  /** Apply the work that this browser has for the trace, and that the server lacks. */
  #restore(traceView) {
    const unsent = this.outbox.lastFor(traceView);
    const body = unsent?.body?.ratings ? unsent.body : null;
    const versions = body?.version ? [...body.based_on, body.version] : [];
    // What the server refused has not happened, so then its own word on the state stands.
    if (unsent?.refusal) {
      if (traceView.hasStoredWork && !versions.includes(traceView.current.version)) {
        traceView.conflict = { ...traceView.current, isSeen: true };
        traceView.versions = [...versions, ""];
      }
      traceView.work.load(body);
      traceView.draftState = "edited";
      return traceView;
    }
    if (unsent) traceView.state = { skip: "skipped", resume: "open" }[unsent.action] ?? "submitted";
    if (body) {
      traceView.work.load(body);
      traceView.stored = { ...traceView.work.content(), finish: body.finish };
      if (versions.length) traceView.versions = versions;
    }
    this.drafts.restore(traceView);
    return traceView;
  }

  #follow(key, value) {
    for (const other of [this.#prefetched, ...this.#suspended, ...this.#previous]) {
      if (other) this.drafts.follow(other, key, value);
    }
    if (this.traceView && this.drafts.follow(this.traceView, key, value)) {
      this.closePanel();
      this.traceView.paint();
    }
    paintBar(this);
  }

  #reopen(traceView) {
    this.closePanel();
    const wasSkipped = traceView.state === "skipped";
    if (wasSkipped) traceView.state = "open";
    this.#show(traceView);
    if (wasSkipped) this.#send("resume", { trace: traceView.trace });
    const verdict = { give_up: "gave up on this trace", bad_problem: "called this a bad problem" };
    if (traceView.isSubmitted && verdict[traceView.stored.finish])
      hint(`You ${verdict[traceView.stored.finish]}.`);
  }

  #backAfterReload() {
    const last = storage.get(`last:${this.config.project}`);
    if (last && last !== this.traceView?.assignment && !this.#suspended.length) {
      location.assign(this.#pageOf(last));
    } else {
      hint("Earlier traces are under My labels.");
    }
  }

  #send(action, body) {
    const { traceView } = this;
    this.outbox.add(
      traceView,
      action,
      body,
      `${this.#pageOf(traceView.assignment)}?trace=${traceView.trace}`,
    );
  }

  #leave() {
    this.drafts.forget(this.traceView);
    storage.set(`last:${this.config.project}`, this.traceView.assignment);
    this.#previous = [...this.#previous, this.traceView].slice(-MAX_PREVIOUS);
    this.#advance();
  }

  #advance() {
    this.closePanel();
    let next = this.#suspended.pop();
    if (!next) [next, this.#prefetched] = [this.#prefetched, null];
    // It may have shown before, but the person has not asked for it.
    if (next) next.guard = null;
    // Work for it may have been refused since it was fetched.
    if (next?.work.isBlank && this.outbox.refusedFor(next).length) this.#restore(next);
    this.#show(next);
  }

  #show(traceView) {
    this.tick();
    this.traceView?.viewport.leave();
    this.traceView = traceView;
    this.stage.classList.add("arriving");
    this.stage.replaceChildren(traceView?.root ?? "");
    this.#setAddress();
    if (traceView) {
      traceView.guard ??= new VerdictGuard();
      traceView.viewport.enter();
      this.moved();
      traceView.list.focus({ preventScroll: true });
    }
    paintBar(this);
    afterPaint(() => {
      this.outbox.send();
      this.fetchNext();
      this.stage.classList.remove("arriving");
    });
  }

  /** While revising, a reload must come back to this trace and not to the queue. */
  #setAddress() {
    const { traceView } = this;
    const page = traceView?.isSubmitted ? this.#pageOf(traceView.assignment) : this.config.home;
    if (location.pathname !== page) history.replaceState(null, "", page);
  }

  #refresh(edited) {
    const { traceView } = this;
    traceView.paint();
    this.reveal();
    this.drafts.save(traceView, { edited });
    paintBar(this);
    speakCursor(traceView);
  }

  #pageOf(assignment) {
    return `${this.config.home}${assignment}/`;
  }
}

// A hard step can be read this long without a touch. A longer silence is a break.
const LONGEST_PAUSE_MS = 120_000;

/** Counts active time: while the page is visible and the person shows signs of life. */
function startClock(addTime) {
  let last = performance.now();
  let wasVisible = !document.hidden;

  function tick() {
    const now = performance.now();
    if (wasVisible) addTime(Math.round(Math.min(now, last + LONGEST_PAUSE_MS)) - Math.round(last));
    last = now;
    wasVisible = !document.hidden;
  }

  for (const type of ["keydown", "pointerdown", "pointermove", "scroll", "visibilitychange"]) {
    document.addEventListener(type, tick, { capture: true, passive: true });
  }
  return tick;
}
