// Keys, clicks and taps become commands.

import { run } from "./commands.js";
import { NOTE_FIELDS } from "./dom.js";

// As in label_touch.css.
const TOUCH_LAYOUT = matchMedia("(pointer: coarse), (max-width: 560px), (max-height: 460px)");

const KEYS = {
  c: "correct",
  n: "neutral",
  x: "incorrect",
  a: "rest",
  u: "undo",
  b: "back",
  e: "correction",
  q: "exploration",
  k: "correctedLater",
  z: "unfold",
  j: "outline",
  l: "alternatives",
  y: "checklist",
  s: "skip",
  p: "badProblem",
  g: "giveUp",
  w: "traceNote",
  r: "raw",
  v: "evidence",
  o: "solution",
  i: "guidelines",
  d: "theme",
  "?": "help",
  "/": "tools",
  "+": "zoom",
  "=": "zoom",
  enter: "submit",
  escape: "close",
  backspace: "clear",
  delete: "clear",
  arrowup: "up",
  arrowdown: "down",
  arrowleft: "previousStop",
  arrowright: "nextStop",
  home: "first",
  end: "last",
  " ": "readOn",
  pagedown: "readOn",
  pageup: "readBack",
};
for (const { key, name } of NOTE_FIELDS) {
  if (key in KEYS) throw new Error(`The key of ${name}, ${key}, is taken by ${KEYS[key]}.`);
  KEYS[key] = name;
}
const MOVES = new Set([
  "up",
  "down",
  "previousStop",
  "nextStop",
  "first",
  "last",
  "readOn",
  "readBack",
]);

export function listen(session) {
  addEventListener("keydown", (event) => onKey(session, event));
  addEventListener("click", (event) => onClick(session, event));
  // A clicked button must not take the focus, or the next Enter would press it again.
  addEventListener("mousedown", (event) => {
    if (event.target.closest(".trace-view summary, button:not(dialog *, .menu *)"))
      event.preventDefault();
  });
}

function onKey(session, event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const dialog = document.querySelector("dialog[open]");
  const key = keyOf(event);
  const name = commandOf(key, event.shiftKey);
  if (dialog) {
    if (name === (dialog.matches(".tool-list") ? "tools" : dialog.id)) dialog.close();
  } else if (event.target.matches("textarea")) {
    if (key === "escape" || (key === "enter" && !event.shiftKey)) take(session, event, "close");
  } else if (name && !belongsToBrowser(event.target, key)) {
    take(session, event, name, Number(key));
  }
}

function commandOf(key, isShifted) {
  if (key === " " && isShifted) return "readBack";
  if (key === "y" && isShifted) return "traceChecklist";
  if (key === "z" && isShifted) return "instructions";
  return /^\d$/.test(key) ? "digit" : KEYS[key];
}

function take(session, event, name, digit) {
  event.preventDefault();
  if (!event.repeat || MOVES.has(name)) run(session, name, digit);
}

/** On a keyboard without Latin letters or plain digits, go by the key's place. */
function keyOf({ key, code, shiftKey }) {
  const place = /^(?:Key|Digit)(.)$/.exec(code)?.[1].toLowerCase();
  const isForeign = key.length === 1 && !/[a-z\d?]/i.test(key);
  return place && isForeign && !shiftKey ? place : key.toLowerCase();
}

/** Enter and Space press a control that was tabbed to, and arrows scroll a box that was. */
function belongsToBrowser(target, key) {
  if (key === "enter" || key === " ") {
    if (target.matches("a, button, summary")) return true;
  } else if (key === "arrowleft" || key === "arrowright") {
    return target.matches(":is(.maths, .prose, .table):focus-visible");
  }
  return MOVES.has(KEYS[key]) && target.matches(".context:focus-visible");
}

/** The step that a click points at. Unfolding a result is no reason to leave its call. */
function stepAt({ traceView }, target) {
  const line = target.closest(".outline .line");
  if (line) return traceView.steps[line.dataset.number - 1];
  return target.closest(".step:not([data-context])");
}

/** On a touch screen the finger scrolls, so a tap that rates or picks a step must not. */
function onClick(session, event) {
  const { target } = event;
  const opensNothing = !target.closest("[data-command]:not([data-command=more])");
  if (TOUCH_LAYOUT.matches && opensNothing && session.traceView?.list.contains(target)) {
    session.traceView.viewport.holdStill(target, () => takeClick(session, event));
  } else {
    takeClick(session, event);
  }
}

/** A second press takes off the person's own rating, unless it is half of a double click. */
function ratingOf(button, clicks) {
  const isOwn = button.matches("[aria-pressed=true]:not([data-suggested] > .rate > *)");
  return isOwn && clicks < 2 ? null : Number(button.dataset.rate);
}

function takeClick(session, { target, detail }) {
  // The second half of a double click would pass a verdict on the next trace, unread.
  if (detail > 1 && target.closest(".verdicts")) return;
  if (target.closest(".kinds, .panel label, [data-zoom]")) return;
  const step = stepAt(session, target);
  const alternative = target.closest(".alternatives li, .criteria li");
  const button = target.closest("[data-command], [data-rate]");
  const togglesAlternatives = button?.dataset.command === "alternatives";
  const staysPut =
    step === session.traceView?.currentStep &&
    (!button || togglesAlternatives) &&
    step.contains(target);
  // A click means the step that it is on, and not an error just marked above it.
  if (staysPut) session.traceView.work.moveTo(session.traceView.work.cursor);
  if (alternative) {
    run(session, "point", alternative);
  } else if (step && !target.closest(".panel") && !staysPut) {
    session.closePanel();
    run(session, "point", step);
  }
  if (button?.dataset.rate) run(session, "rate", ratingOf(button, detail));
  else if (button) {
    // The button means the trace, even where the Enter key would only close a panel.
    if (button.id === "submit") session.closePanel();
    run(session, button.dataset.command);
  }
}
