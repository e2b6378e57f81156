// All that a key or a button can ask for.

import { fitToWidth } from "../maths.js";
import { switchTheme } from "../theme.js";
import { showTools, zoomNear } from "../viewer.js";
import { CORRECT, CORRECTED_LATER, EXPLORATION, INCORRECT, NEUTRAL } from "./annotation_state.js";
import { hint } from "./bar.js";
import { checklistPanel, criteriaAbout } from "./checklist.js";
import { byId, fromTemplate, NOTE_FIELDS } from "./dom.js";
import { TOO_SOON } from "./guard.js";
import { endNumber, MOVES, moveTo } from "./moves.js";
import { alternativesPanel, kindPanel, outlinePanel, textPanel, toolsPanel } from "./panels.js";
import { signIn } from "./server.js";
import { alternativesOf, isRatedByPerson } from "./step.js";

const RATINGS = { correct: CORRECT, neutral: NEUTRAL, incorrect: INCORRECT, clear: null };
const VERDICTS = ["submit", "skip", "giveUp", "badProblem"];

export function run(session, name, argument) {
  if (signIn.otherPerson && name !== "retry") return;
  if (name !== "digit") endNumber();
  if (name in RATINGS) return run(session, "rate", RATINGS[name]);
  hint("");
  if (name in ANY_TIME) return ANY_TIME[name](session);
  if (session.panel?.[name] && name !== "close") return session.panel[name](argument);
  session.closePanel();
  if (!session.traceView || (VERDICTS.includes(name) && !mayLeave(session, name))) return;
  ON_A_TRACE[name]?.(session, session.traceView.work, argument);
}

function mayLeave(session, name) {
  const { guard, conflict } = session.traceView;
  if (!guard.allows()) return hint(TOO_SOON);
  // A conflict that was there when the trace opened has been read. One that came later has not.
  if (conflict?.isSeen && name === "submit") session.resolve({ keepThis: true });
  else if (conflict) return hint("Choose which version to keep first.");
  return true;
}

const ANY_TIME = {
  back: (session) => session.back(),
  raw: () => document.body.classList.toggle("show-raw"),
  theme: switchTheme,
  help: () => byId("help").showModal(),
  guidelines() {
    document.body.dispatchEvent(new Event("guidelines"));
    byId("guidelines").showModal();
  },
  retry(session) {
    session.outbox.send();
    session.fetchNext();
  },
  discard({ outbox }) {
    const [first] = outbox.refused;
    outbox.discard(outbox.refused.filter((entry) => entry.page === first.page));
  },
  dismiss({ outbox }) {
    outbox.notice = "";
    outbox.onChange();
  },
};

const ON_A_TRACE = {
  ...MOVES,
  ...Object.fromEntries(
    NOTE_FIELDS.map((field) => [
      field.name,
      (session) => (field.is_flag ? toggleFlag : editNoteText)(session, field),
    ]),
  ),

  rate(session, work, rating) {
    rateCurrentStep(session, () => work.rate(rating));
  },

  more(session) {
    session.panel = toolsPanel(session);
  },

  exploration(session, work) {
    rateCurrentStep(session, () => work.toggleMark(EXPLORATION));
  },

  correctedLater(session, work) {
    if (work.stopsAtError) return hint("Here the first error ends the trace, corrected or not.");
    rateCurrentStep(session, () => work.toggleMark(CORRECTED_LATER));
  },

  keepThis: (session) => session.resolve({ keepThis: true }),
  keepOther: (session) => session.resolve({ keepThis: false }),

  rest(session, work) {
    work.rateRestCorrect();
    session.edited();
  },

  undo(session, work) {
    if (work.undo()) session.edited();
    else hint("There is nothing to undo on this trace.");
  },

  submit(session, work) {
    const { traceView } = session;
    if (traceView.awaitsConfirmation) {
      work.confirmError();
      session.edited();
      hint("The steps above, which no machine checked, are now marked correct.", "Enter submits.");
    } else if (work.firstUnrated !== null) {
      moveTo(session, work.firstUnrated);
      const advice = work.focus === null ? "A marks all you have not rated correct." : "";
      hint(`Step ${work.cursor + 1} has no rating yet.`, advice);
    } else if (traceView.awaitsChecklist) {
      ON_A_TRACE.traceChecklist(session);
    } else if (traceView.missesAnError && !traceView.isWarned) {
      traceView.isWarned = true;
      session.moved();
      hint("The final answer does not match the reference. Look again, or submit anyway.");
    } else {
      work.adoptSuggestions();
      session.submit("complete");
    }
  },

  skip(session) {
    const outcome = session.traceView.isSubmitted ? "Left as it was." : "Skipped.";
    session.skip();
    hint(outcome, "B goes back to it.");
  },

  giveUp(session) {
    session.submit("give_up");
    hint("Given up.", "B goes back to it.");
  },

  badProblem(session) {
    session.submit("bad_problem");
    hint("Marked as a bad problem.", "B goes back to it.");
  },

  unfold({ traceView }) {
    const folds = traceView.foldsNearCursor;
    if (!folds.length) return hint("Nothing is folded next to this step.");
    const open = folds.some((fold) => !fold.open);
    for (const fold of folds) fold.open = open;
    if (open) traceView.viewport.revealWithCurrent(folds[0]);
    else traceView.viewport.reveal();
  },

  instructions({ traceView }) {
    const folds = [...traceView.root.querySelectorAll(".instructions")];
    if (!folds.length) return hint("Nothing is folded in the problem.");
    const open = folds.some((fold) => !fold.open);
    for (const fold of folds) fold.open = open;
    fitToWidth(...folds);
  },

  zoom({ traceView }) {
    if (!zoomNear(traceView.root, traceView.nearCursor.flat())) hint("This trace has no image.");
  },

  tools({ traceView }) {
    if (!showTools(traceView.root, traceView.currentStep)) {
      hint("This trace came with no tool definitions.");
    }
  },

  outline(session) {
    if (!session.traceView.outline) return hint("Only a long trace has an outline.");
    session.panel = outlinePanel(session);
    hint("", "↑ and ↓ choose a line, and Enter goes there.");
  },

  correction(session, work) {
    const step = work.noteStep;
    const original = session.traceView.textOf(step);
    editText(session, {
      command: "correction",
      parent: session.traceView.steps[step],
      name: `Step ${step + 1} as it should have been`,
      text: work.correctionOf(step) || original,
      selected: !work.correctionOf(step),
      write: (text) => work.setCorrection(step, text === original ? "" : text),
    });
  },

  traceNote(session, work) {
    editText(session, {
      command: "traceNote",
      name: "Note on this trace",
      parent: session.traceView.traceNote,
      text: work.comment,
      write: (text) => Object.assign(work, { comment: text }),
    });
    session.traceView.traceNote.scrollIntoView({ block: "nearest" });
  },

  // Unlike the other texts of a note, it is chosen from a list.
  error_kind(session) {
    if (!fromTemplate("kinds").children.length)
      return hint("This project lists no kinds of error.");
    session.panel = kindPanel(session);
    session.reveal();
  },

  alternatives(session, work) {
    if (work.noteStep !== work.cursor) moveTo(session, work.noteStep);
    if (!isRatedByPerson(session.traceView.currentStep)) return hint("Rate the step itself first.");
    if (!alternativesOf(session.traceView.currentStep).length)
      return hint("This step has no alternatives.");
    session.panel = alternativesPanel(session);
    hint("", "C, N and X now rate the alternatives. Enter closes them.");
  },

  checklist(session, work) {
    if (!criteriaAbout("step").length) return ON_A_TRACE.traceChecklist(session);
    if (!work.rateable[work.cursor]) return hint("This step is context, and has no criteria.");
    session.panel = checklistPanel(session, work.noteStep);
  },

  traceChecklist(session) {
    if (!criteriaAbout("trace").length) return hint("This project has no checklist.");
    session.traceView.wasAsked = true;
    session.panel = checklistPanel(session, null);
    session.moved();
  },

  evidence({ traceView, config }, work) {
    if (!traceView.root.querySelector("[data-command=evidence]")) {
      return hint("There is no model's reasoning to show.");
    }
    const target = byId("evidence-text");
    target.textContent = "Fetching…";
    window.htmx.ajax(
      "GET",
      `${config.home}${traceView.assignment}/evidence/${work.noteStep + 1}/`,
      target,
    );
    byId("evidence").showModal();
  },

  solution(session) {
    const solution = session.traceView.root.querySelector(".solution");
    if (!solution) return hint("There is no reference solution.");
    solution.open = !solution.open;
    fitToWidth(solution);
  },
};

/** Let `rate` change the current step's rating, if it may have one. */
function rateCurrentStep(session, rate) {
  const { work } = session.traceView;
  const step = work.cursor;
  if (!work.rateable[step]) return hint("This step is context, and takes no rating.");
  if (step >= work.ownRatedEnd) {
    return hint(
      `Rating stops at the first error, step ${work.ownRatedEnd}. Change that step first.`,
    );
  }
  rate();
  session.edited();
  if (step >= work.ratedEnd) hint(`The suggested error at step ${work.ratedEnd} still stands.`);
}

function toggleFlag(session, { name, message }) {
  const { work } = session.traceView;
  work.remember();
  const note = work.noteOn(work.noteStep);
  note[name] = !note[name];
  session.edited();
  if (note[name]) hint(message);
}

function editNoteText(session, { name, title }) {
  const { work, steps } = session.traceView;
  const note = work.noteOn(work.noteStep);
  editText(session, {
    command: name,
    parent: steps[work.noteStep],
    name: `${title} on step ${note.step}`,
    text: note[name] ?? "",
    write: (text) => Object.assign(note, { [name]: text }),
  });
}

function editText(session, options) {
  session.panel = textPanel(session, options);
  session.reveal();
}
