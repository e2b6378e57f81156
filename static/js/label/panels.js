// A panel is a small editor that has the keyboard for a while. Each has `close`, and may have
// methods named after the commands that it takes over. Any other command closes it first.

import { fromTemplate, setAttribute } from "./dom.js";
import { alternativesOf, textOfAlternative } from "./step.js";

const LINES_A_PAGE = 10;

/** Edit a text. What is typed is kept at once, so closing never loses it. */
export function textPanel(session, { parent, name, command, text, write, selected }) {
  const { traceView } = session;
  const panel = fromTemplate("editor");
  const field = panel.querySelector("textarea");
  panel.querySelector("span").textContent = name;
  panel.dataset.edits = command;
  field.value = text;
  field.addEventListener("input", () => traceView.work.remember(), { once: true });
  field.addEventListener("input", () => {
    write(field.value);
    session.edited();
  });
  parent.append(panel);
  field.focus({ preventScroll: true });
  if (selected) field.select();
  return { element: panel, close: () => panel.remove() };
}

export function kindPanel(session) {
  const { traceView } = session;
  const { work } = traceView;
  const step = work.noteStep;
  const panel = fromTemplate("kinds");
  const buttons = [...panel.children];
  let at = buttons.findIndex((button) => button.dataset.kind === work.noteOn(step).error_kind);

  function highlight() {
    buttons.forEach((button, index) => {
      setAttribute(button, "aria-pressed", index === at);
    });
  }

  function choose(index) {
    if (!buttons[index]) return;
    const { kind } = buttons[index].dataset;
    work.remember();
    work.noteOn(step).error_kind = work.noteOn(step).error_kind === kind ? "" : kind;
    session.closePanel();
    session.edited();
  }

  function move(by) {
    at = (Math.max(at, by > 0 ? -1 : 0) + by + buttons.length) % buttons.length;
    highlight();
  }

  buttons.forEach((button, index) => {
    button.addEventListener("click", () => choose(index));
  });
  highlight();
  traceView.steps[step].append(panel);
  return {
    element: panel,
    close: () => panel.remove(),
    digit: (digit) => choose(digit - 1),
    up: () => move(-1),
    down: () => move(1),
    error_kind: () => session.closePanel(),
    submit() {
      const isNew = at >= 0 && buttons[at].dataset.kind !== work.noteOn(step).error_kind;
      if (isNew) choose(at);
      else session.closePanel();
    },
  };
}

export function alternativesPanel(session) {
  const { traceView } = session;
  const step = traceView.work.cursor;
  const rows = alternativesOf(traceView.currentStep);
  const list = rows[0].parentElement;
  const cursor = rowCursor(rows, (row) => traceView.viewport.reveal(row));

  function rate(rating) {
    traceView.work.rateAlternative(step, textOfAlternative(cursor.current()), rating);
    session.edited();
    cursor.commands.down();
  }

  list.hidden = false;
  cursor.moveTo(0);
  return {
    close() {
      list.hidden = true;
    },
    rate,
    ...cursor.commands,
    alternatives: () => session.closePanel(),
    submit: () => session.closePanel(),
  };
}

/** Show a step's tools where the layout keeps them out of sight, as it does for touch. */
export function toolsPanel({ traceView: { tools } }) {
  tools.classList.add("open");
  return { close: () => tools.classList.remove("open") };
}

/** Choose a line of the outline. The cursor stays where it is until Enter. */
export function outlinePanel(session) {
  const { outline, work } = session.traceView;
  const last = work.ratings.length - 1;
  let at = work.cursor;

  function choose(step) {
    at = Math.max(0, Math.min(step ?? at, last));
    outline.choose(at);
  }

  function jump() {
    session.closePanel();
    work.moveTo(at);
    session.moved();
  }

  choose(at);
  return {
    close: () => outline.choose(null),
    outline: () => session.closePanel(),
    submit: jump,
    up: () => choose(at - 1),
    down: () => choose(at + 1),
    readBack: () => choose(at - LINES_A_PAGE),
    readOn: () => choose(at + LINES_A_PAGE),
    first: () => choose(0),
    last: () => choose(last),
    previousStop: () => choose(session.traceView.stops.findLast((step) => step < at)),
    nextStop: () => choose(session.traceView.stops.find((step) => step > at)),
  };
}

/** `commands` are the keys and clicks that move between the rows. `show` is given the new one. */
export function rowCursor(rows, show) {
  let at = 0;

  function moveTo(index) {
    at = Math.max(0, Math.min(index, rows.length - 1));
    rows.forEach((row, each) => {
      setAttribute(row, "aria-current", each === at || null);
    });
    show(rows[at]);
  }

  return {
    moveTo,
    current: () => rows[at],
    commands: {
      point: (row) => moveTo(rows.indexOf(row)),
      digit: (digit) => moveTo(digit - 1),
      up: () => moveTo(at - 1),
      down: () => moveTo(at + 1),
    },
  };
}
