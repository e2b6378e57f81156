// The controls and notes of one step's element.

import { CORRECTED_LATER, EXPLORATION, INCORRECT, MARK_NAMES } from "./annotation_state.js";
import { element, fromTemplate, NOTE_FIELDS, setAttribute } from "./dom.js";

const MARK_COMMANDS = { [EXPLORATION]: "exploration", [CORRECTED_LATER]: "correctedLater" };
const FLAGS = NOTE_FIELDS.filter((each) => each.is_flag);
const ERROR_TEXTS = NOTE_FIELDS.filter((each) => !each.is_flag && each.is_about_error);
const OTHER_TEXTS = NOTE_FIELDS.filter((each) => !each.is_flag && !each.is_about_error);
export const MARK_SIGNS = { [EXPLORATION]: "⤳", [CORRECTED_LATER]: "↺" };

export const isRatedByPerson = ({ dataset }) => "rating" in dataset && !("suggested" in dataset);
export const alternativesOf = (step) => [...(step.querySelector(".alternatives")?.children ?? [])];
export const textOfAlternative = (other) => JSON.parse(other.dataset.text);
export const notesBox = () => element("div", { className: "notes" });

const rateButtons = (ariaLabel) => Object.assign(fromTemplate("rate"), { ariaLabel });

export function addControls(step) {
  const isContext = "context" in step.dataset;
  const buttons = isContext ? element("span") : rateButtons(`Rating of step ${step.dataset.step}`);
  if (!isContext) buttons.append(fromTemplate("more"));
  step.querySelector(".text").after(buttons);
  (step.querySelector(".remarks") ?? buttons).after(notesBox());
  alternativesOf(step).forEach((other, at) => {
    other.append(rateButtons(`Rating of alternative ${at + 1}`));
  });
}

export function paintControls(step, index, work, rating) {
  const note = work.notes.get(index) ?? {};
  const unused = rating === INCORRECT ? "" : " (used only if the step is incorrect)";
  const isOfError =
    work.correctionOf(index) || NOTE_FIELDS.some((each) => each.is_about_error && note[each.name]);
  paintRating(step, rating);
  paintNotes(step.querySelector(".notes"), [
    [MARK_COMMANDS[note.mark], MARK_SIGNS[note.mark], MARK_NAMES[note.mark]],
    ...FLAGS.map(({ name, sign, title }) => [name, sign, note[name] && title]),
    ...ERROR_TEXTS.map(({ name, title }) => [name, title + unused, note[name]]),
    ["correction", `Should be${unused}`, work.correctionOf(index)],
    ...OTHER_TEXTS.map(({ name, title }) => [
      name,
      name === "comment" && isOfError ? title + unused : title,
      note[name],
    ]),
    ["alternatives", "Alternatives", alternativesSummary(step, index, work)],
    ["checklist", "Checklist", checksSummary(work.checksOf(index))],
  ]);
  for (const other of alternativesOf(step)) {
    paintRating(other, work.alternativeRating(index, textOfAlternative(other)));
  }
}

/** Files often have alternatives only at the error, so they stay unmentioned until it is rated. */
export function alternativesSummary(step, index, work) {
  const others = alternativesOf(step);
  if (!others.length || !isRatedByPerson(step)) return "";
  const isRated = (other) => work.alternativeRating(index, textOfAlternative(other)) !== null;
  return `${others.filter(isRated).length} of ${others.length} rated`;
}

export function checksSummary(checks) {
  return checks.length ? `meets ${checks.filter(({ met }) => met).length} of ${checks.length}` : "";
}

export function paintRating(row, rating) {
  for (const button of row.querySelectorAll(":scope > .rate [data-rate]")) {
    setAttribute(button, "aria-pressed", Number(button.dataset.rate) === rating);
  }
}

export function paintNotes(box, notes) {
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
