// The project's checklist: a panel of criteria to answer with yes or no.

import { byId, piece, setAttribute } from "./dom.js";
import { paintRating } from "./step.js";
import { CORRECT, INCORRECT } from "./work.js";

const ANSWERS = { [CORRECT]: true, [INCORRECT]: false };

export function criteriaAbout(scope) {
  const rows = byId("checklist-piece").content.querySelectorAll(`li[data-scope=${scope}]`);
  return [...rows].map((row) => row.dataset.criterion);
}

/** Ask the criteria of a step, or with `step` null those of the whole trace. */
export function checklistPanel(desk, step) {
  const { sheet } = desk;
  const { work } = sheet;
  const panel = piece("checklist");
  const scope = step === null ? "trace" : "step";
  for (const other of panel.querySelectorAll(`li:not([data-scope=${scope}])`)) other.remove();
  const rows = [...panel.querySelectorAll("li")];
  const answerIn = (row) => work.checksOf(step).find((c) => c.criterion === row.dataset.criterion);
  let at = 0;

  function moveTo(index) {
    at = Math.max(0, Math.min(index, rows.length - 1));
    rows.forEach((row, each) => {
      setAttribute(row, "aria-current", each === at || null);
      paintRating(row, { true: CORRECT, false: INCORRECT }[answerIn(row)?.met]);
    });
    rows[at].scrollIntoView({ block: "nearest" });
    byId("spoken").textContent = rows[at].dataset.criterion;
  }

  function rate(rating) {
    work.answer(step, rows[at].dataset.criterion, ANSWERS[rating] ?? null);
    if (at === rows.length - 1) desk.closePanel();
    desk.edited();
    if (desk.panel) moveTo(at + 1);
  }

  panel.querySelector("strong").textContent = step === null ? "The trace" : `Step ${step + 1}`;
  (step === null ? sheet.traceNote : sheet.steps[step]).append(panel);
  moveTo(rows.findIndex((row) => !answerIn(row)));
  return {
    // The trace's panel is beside the steps, which need not scroll for it.
    element: step === null ? undefined : panel,
    close: () => panel.remove(),
    rate,
    point: (row) => moveTo(rows.indexOf(row)),
    digit: (digit) => moveTo(digit - 1),
    up: () => moveTo(at - 1),
    down: () => moveTo(at + 1),
    checklist: () => desk.closePanel(),
    submit: () => desk.closePanel(),
  };
}
