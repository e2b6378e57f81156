import { typeset } from "../maths.js";
import { watchImages } from "../viewer.js";
import { AnnotationState, INCORRECT } from "./annotation_state.js";
import { criteriaAbout } from "./checklist.js";
import { element, fromTemplate, setAttribute } from "./dom.js";
import { Outline } from "./outline.js";
import {
  addControls,
  alternativesSummary,
  checksSummary,
  notesBox,
  paintControls,
  paintNotes,
} from "./step.js";
import { Viewport } from "./viewport.js";

const OUTLINE_FROM_STEPS = 20;
const MOST_UNANSWERED = 90;
const OPENING_CHARACTERS = 160;

/** One trace on the screen: its elements, and the work that they show. */
export class TraceView {
  /** "none", "edited", "sending", "saved" or "offline". */
  draftState = "none";
  /** Where this browser keeps its drafts of the trace. */
  draftKeys = new Set();
  /** Other work that the server holds for this trace, until the person chooses between them. */
  conflict = null;
  /** Set when the trace first shows. */
  guard = null;
  /** Whether the person has just been told that a trace they find sound has a wrong answer. */
  isWarned = false;
  /** Whether the checklist of the whole trace has been put to the person. */
  wasAsked = false;
  /** What each step showed when it was last painted. */
  #painted = [];
  #prepared = new Set();

  constructor(root, project) {
    this.root = root;
    this.trace = root.dataset.trace;
    // After a site is restored an assignment's id can be another trace's, so work is kept by this.
    this.name = `${project}:${this.trace}`;
    // The version that the server is known to hold, and those sent since.
    this.versions = [root.dataset.version];
    this.assignment = Number(root.dataset.assignment);
    this.state = root.dataset.state;
    this.list = root.querySelector(".steps");
    this.steps = [...this.list.querySelectorAll(".step")];
    this.stored = JSON.parse(root.dataset.work);
    this.activeMs = this.stored.active_ms ?? 0;
    const rateable = this.steps.map((step) => !("context" in step.dataset));
    const suggested = JSON.parse(root.dataset.prefilled ?? "[]");
    const focus = root.dataset.focus ? Number(root.dataset.focus) - 1 : null;
    this.work = new AnnotationState(root.dataset.mode, rateable, this.stored, suggested, focus);
    this.tools = fromTemplate("tools");
    this.traceNote = root.querySelector(".trace-note");
    this.traceNote.append(notesBox(), fromTemplate("trace-tools"));
    this.outline = this.steps.length >= OUTLINE_FROM_STEPS ? new Outline(this) : null;
    this.viewport = new Viewport(this);
    watchImages(root);
    this.list.addEventListener("toggle", ({ target }) => this.#fetchFolded(target), true);
  }

  get isSubmitted() {
    return this.state === "submitted";
  }

  /** The start of the problem, by which a person will know the trace. */
  get opening() {
    return this.root.querySelector(".context .raw").textContent.slice(0, OPENING_CHARACTERS);
  }

  get hasStoredWork() {
    return this.isSubmitted || !this.work.isBlank;
  }

  /** What the server sent, in the shape of a conflict. */
  get current() {
    return { state: this.state, work: this.stored, version: this.versions.at(-1) };
  }

  /** Return `work` as a write, which names its trace and the versions that it builds on. */
  withVersion(work) {
    const based_on = [this.versions[0], ...this.versions.slice(1).slice(-MOST_UNANSWERED)];
    const version = crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
    this.versions = [...based_on, version];
    return { ...work, trace: this.trace, based_on, version };
  }

  acknowledge(version) {
    this.versions = this.versions.slice(Math.max(0, this.versions.indexOf(version)));
  }

  get currentStep() {
    return this.steps[this.work.cursor];
  }

  /** An error is suggested, and all that is missing is a word on the steps above it. */
  get awaitsConfirmation() {
    const { stopsAtError, firstError, firstUnrated, ratings } = this.work;
    const isOpenDispute = (step, at) => "disputed" in step.dataset && ratings[at] === null;
    return (
      stopsAtError &&
      firstUnrated !== null &&
      ratings[firstError] === null &&
      !this.steps.slice(0, firstError).some(isOpenDispute)
    );
  }

  get awaitsChecklist() {
    const answered = this.work.checksOf(null).map((check) => check.criterion);
    return !this.wasAsked && criteriaAbout("trace").some((each) => !answered.includes(each));
  }

  get missesAnError() {
    const { lastingErrors, isWhole } = this.work;
    return "wrongAnswer" in this.root.dataset && !lastingErrors.length && isWhole;
  }

  /** The steps worth coming back to: errors, marks, the start of each part, and the first gap. */
  get stops() {
    const { work, steps } = this;
    const { shown, firstUnrated } = work;
    const opensPart = (at) =>
      "opens" in steps[at].dataset || steps[at - 1]?.dataset.kind === "user_turn";
    const standsOut = (at) => shown[at] === INCORRECT || work.markOf(at) || at === firstUnrated;
    return [...steps.keys()].filter((at) => work.rateable[at] && (standsOut(at) || opensPart(at)));
  }

  /** The current step, the context just below it, and the context just above it. */
  get nearCursor() {
    const { work, steps } = this;
    const { cursor } = work;
    return [
      [steps[cursor]],
      steps.slice(cursor + 1, work.after(cursor) ?? steps.length),
      steps.slice((work.before(cursor) ?? -1) + 1, cursor),
    ];
  }

  get foldsNearCursor() {
    const foldsIn = (some) => some.flatMap((step) => step.querySelector(".fold") ?? []);
    return this.nearCursor.map(foldsIn).find((folds) => folds.length) ?? [];
  }

  textOf(step) {
    return this.steps[step].querySelector(".raw").textContent;
  }

  /** Typeset a step and give it its controls. A long trace does so only near the view. */
  prepare(step) {
    if (this.#prepared.has(step)) return;
    this.#prepared.add(step);
    const index = step.dataset.step - 1;
    addControls(step);
    paintControls(step, index, this.work, this.#painted[index]?.rating);
    typeset(step);
  }

  /** Far into a trace, a fold comes empty. The raw text shows until the server's answer does. */
  #fetchFolded(fold) {
    const box = fold.querySelector("[data-deferred]");
    if (!box || box.firstChild) return;
    const { step } = fold.closest(".step").dataset;
    box.append(element("div", { className: "verbatim" }, this.textOf(step - 1)));
    const address = `${this.root.dataset.address}folded/${step}/`;
    window.htmx.ajax("GET", address, { source: box, target: box }).catch(() => {});
  }

  /** Make the elements say what the work says, touching only those that do not. */
  paint() {
    const { work } = this;
    const { ratedEnd, shown } = work;
    this.steps.forEach((step, index) => {
      const rating = index < ratedEnd ? shown[index] : null;
      const state = {
        rating,
        isSuggested: rating !== null && work.ratings[index] === null,
        isCurrent: index === work.cursor,
        isBeyond: index >= ratedEnd,
        note: work.notes.has(index) ? JSON.stringify(work.notes.get(index)) : "",
        checks: checksSummary(work.checksOf(index)),
      };
      if (isSame(state, this.#painted[index])) return;
      this.#painted[index] = state;
      setAttribute(step, "data-rating", rating);
      setAttribute(step, "data-suggested", state.isSuggested ? "" : null);
      setAttribute(step, "aria-current", state.isCurrent ? "step" : null);
      step.classList.toggle("beyond", state.isBeyond);
      if (this.#prepared.has(step)) paintControls(step, index, work, rating);
      this.outline?.paint(index, state, work.markOf(index));
    });
    paintNotes(this.traceNote.firstElementChild, [
      ["traceNote", "Note", work.comment],
      ["traceChecklist", "Checklist", checksSummary(work.checksOf(null))],
    ]);
    this.#paintTools();
  }

  #paintTools() {
    const { work, tools, currentStep: step } = this;
    const takesMarks = work.rateable[work.cursor];
    const offers = {
      alternatives: alternativesSummary(step, work.cursor, work),
      unfold: this.foldsNearCursor.length,
      clear: work.ratings[work.cursor] !== null,
      exploration: takesMarks,
      correctedLater: takesMarks && !work.stopsAtError,
    };
    for (const [command, isOffered] of Object.entries(offers)) {
      tools.querySelector(`[data-command=${command}]`).hidden = !isOffered;
    }
    if (tools.parentElement !== step) step.append(tools);
  }
}

const isSame = (one, other) => other && Object.keys(one).every((key) => one[key] === other[key]);
