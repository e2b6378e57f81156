import { typeset } from "../maths.js";
import { element, piece, setAttribute } from "./dom.js";
import { Work } from "./work.js";

// Steps past these are typeset after the trace is on screen.
const TYPESET_AT_ONCE = 40;

/** One trace on the screen: its elements, and the work that they show. */
export class Sheet {
  /** "none", "edited", "sending", "saved" or "offline". */
  draftState = "none";
  /** The active time of the last draft that was sent. */
  sentMs = null;
  /** Whether the person has just been told that a trace they find sound has a wrong answer. */
  isWarned = false;

  constructor(root) {
    this.root = root;
    this.assignment = Number(root.dataset.assignment);
    this.state = root.dataset.state;
    this.list = root.querySelector(".steps");
    this.steps = [...this.list.children];
    this.stored = JSON.parse(root.dataset.work);
    this.activeMs = this.stored.active_ms ?? 0;
    const rateable = this.steps.map((step) => !("context" in step.dataset));
    const suggested = JSON.parse(root.dataset.prefilled ?? "[]");
    const focus = root.dataset.focus ? Number(root.dataset.focus) - 1 : null;
    this.work = new Work(root.dataset.mode, rateable, this.stored, suggested, focus);
    this.tools = piece("tools");
    this.traceNote = root.querySelector(".trace-note");
    this.traceNote.append(notesBox(), piece("trace-tools"));
    this.list.tabIndex = 0;
    this.list.ariaLabel = "Steps";
    this.steps.forEach((step, index) => {
      addControls(step, index, rateable[index]);
    });
    typeset(root.querySelector(".context"));
    this.#typesetFrom(0);
  }

  get isSubmitted() {
    return this.state === "submitted";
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

  get missesAnError() {
    const { firstError, isWhole } = this.work;
    return "wrongAnswer" in this.root.dataset && firstError === null && isWhole;
  }

  textOf(step) {
    return this.steps[step].querySelector(".raw").textContent;
  }

  /** Make the elements say what the work says. */
  paint() {
    const { work } = this;
    const { reach, shown } = work;
    this.steps.forEach((step, index) => {
      const rating = index < reach ? shown[index] : null;
      const isSuggested = rating !== null && work.ratings[index] === null;
      setAttribute(step, "data-rating", rating);
      setAttribute(step, "data-suggested", isSuggested ? "" : null);
      setAttribute(step, "aria-current", index === work.cursor ? "step" : null);
      step.classList.toggle("beyond", index >= reach);
      paintRating(step, rating);
      this.#paintNotes(step, index);
    });
    paintNotes(this.traceNote.firstElementChild, [["traceNote", "Note", work.comment]]);
    this.#paintTools();
  }

  /** Scroll so that the current step shows, and a little of what follows it. */
  reveal(target = this.currentStep) {
    const view = this.list.getBoundingClientRect();
    const { top, bottom } = target.getBoundingClientRect();
    const [above, below] = [Math.min(72, view.height / 8), view.height / 4];
    const tooLow = Math.max(0, bottom + below - view.bottom);
    this.list.scrollTop += Math.min(tooLow, top - above - view.top);
  }

  #paintNotes(step, index) {
    const note = this.work.notes.get(index) ?? {};
    paintNotes(step.querySelector(".notes"), [
      ["flag", "⚑", note.flagged && "Unclear"],
      ["errorKind", "Kind", note.error_kind],
      ["correction", "Should be", this.work.correctionOf(index)],
      ["comment", "Comment", note.comment],
      ["alternatives", "Alternatives", this.#alternativesSummary(step, index)],
    ]);
    for (const other of alternativesOf(step)) {
      paintRating(other, this.work.alternativeRating(index, textOfAlternative(other)));
    }
  }

  /** Files often have alternatives only at the error, so they stay unmentioned until it is rated. */
  #alternativesSummary(step, index) {
    const others = alternativesOf(step);
    if (!others.length || !isRatedByPerson(step)) return "";
    const isRated = (other) =>
      this.work.alternativeRating(index, textOfAlternative(other)) !== null;
    return `${others.filter(isRated).length} of ${others.length} rated`;
  }

  #paintTools() {
    const step = this.currentStep;
    const offer = this.tools.querySelector("[data-command=alternatives]");
    offer.hidden = !this.#alternativesSummary(step, this.work.cursor);
    if (this.tools.parentElement !== step) step.append(this.tools);
  }

  #typesetFrom(start) {
    this.steps.slice(start, start + TYPESET_AT_ONCE).forEach(typeset);
    if (start + TYPESET_AT_ONCE < this.steps.length) {
      setTimeout(() => this.#typesetFrom(start + TYPESET_AT_ONCE), 10);
    }
  }
}

export const isRatedByPerson = ({ dataset }) => "rating" in dataset && !("suggested" in dataset);
export const alternativesOf = (step) => [...(step.querySelector(".alternatives")?.children ?? [])];
export const textOfAlternative = (other) => JSON.parse(other.dataset.text);

const notesBox = () => element("div", { className: "notes" });
const rateButtons = (ariaLabel) => Object.assign(piece("rate"), { ariaLabel });

function addControls(step, index, isRateable) {
  const buttons = isRateable ? rateButtons(`Rating of step ${index + 1}`) : element("span");
  step.querySelector(".text").after(buttons);
  (step.querySelector(".remarks") ?? buttons).after(notesBox());
  alternativesOf(step).forEach((other, at) => {
    other.append(rateButtons(`Rating of alternative ${at + 1}`));
  });
}

function paintRating(row, rating) {
  for (const button of row.querySelectorAll(":scope > .rate button")) {
    setAttribute(button, "aria-pressed", Number(button.dataset.rate) === rating);
  }
}

function paintNotes(box, notes) {
  const shown = notes.filter(([, , text]) => text);
  const signature = JSON.stringify(shown);
  if (signature === (box.signature ?? "[]")) return;
  box.signature = signature;
  box.replaceChildren(
    ...shown.map(([command, name, text]) => {
      const button = element("button", { type: "button" }, element("b", {}, name), text);
      button.dataset.command = command;
      return button;
    }),
  );
}
