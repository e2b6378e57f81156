// The bar at the foot of the screen: what Enter will do, and what is saved.

import { MARK_NAMES, RATING_NAMES } from "./annotation_state.js";
import { paintConflict } from "./conflict.js";
import { byId } from "./dom.js";
import { signIn } from "./server.js";

const HINT_MS = 4000;
const DRAFT_TEXTS = { saved: "Draft saved", offline: "Draft kept here" };

let hintTimer = 0;

/** Say `message` for a moment, and `aboutKeys` too unless the screen is worked by touch. */
export function hint(message, aboutKeys = "") {
  const text = matchMedia("(pointer: coarse)").matches ? message : `${message} ${aboutKeys}`.trim();
  byId("hint").textContent = text;
  clearTimeout(hintTimer);
  if (text) hintTimer = setTimeout(() => hint(""), HINT_MS);
}

export function paintBar({ traceView, outbox, fetchTrouble }) {
  const isStopped = Boolean(signIn.otherPerson);
  byId("stage").inert = isStopped;
  for (const button of document.querySelectorAll(".verdicts button")) {
    button.disabled = !traceView || isStopped;
  }
  byId("submit").textContent = traceView ? submitText(traceView) : "Submit";
  const isReady = traceView?.work.firstUnrated === null || traceView?.awaitsConfirmation;
  byId("submit").classList.toggle("unready", !isReady);
  byId("submit").classList.toggle("doubtful", Boolean(traceView?.isWarned));
  byId("skip").textContent = traceView?.isSubmitted ? "Leave" : "Skip";
  paintSaving(traceView, outbox);
  paintTrouble(outbox, fetchTrouble, traceView);
  paintConflict(traceView);
  byId("notice").hidden = !outbox.notice;
  byId("notice-text").textContent = outbox.notice && `About the last trace: ${outbox.notice}`;
}

/** Tell a screen reader where the cursor is. */
export function speakCursor({ work, currentStep }) {
  const whose = "suggested" in currentStep.dataset ? "suggested " : "";
  const rating = whose + RATING_NAMES[currentStep.dataset.rating ?? null];
  const place = `Step ${work.cursor + 1} of ${work.ratings.length}`;
  const state = work.rateable[work.cursor] ? rating : "context";
  const mark = MARK_NAMES[work.markOf(work.cursor)];
  byId("spoken").textContent = [place, state, mark].filter(Boolean).join(", ");
}

function submitText({ work, isSubmitted, isWarned, awaitsConfirmation, awaitsChecklist }) {
  if (awaitsConfirmation) return `Confirm: first error at step ${work.firstError + 1} ↵`;
  if (isWarned) return "Submit anyway ↵";
  if (work.firstUnrated !== null) return `Step ${work.firstUnrated + 1} needs a rating`;
  if (awaitsChecklist) return "On to the checklist ↵";
  const verb = isSubmitted ? "Revise" : "Submit";
  if (!work.isWhole) {
    const step = Math.min(work.focus, work.ratedEnd - 1);
    return `${verb}: step ${step + 1} ${RATING_NAMES[work.ratings[step]]} ↵`;
  }
  return `${verb}: ${verdictOf(work)} ↵`;
}

function verdictOf({ lastingErrors, firstError }) {
  const [first] = lastingErrors;
  if (lastingErrors.length > 1) return `${lastingErrors.length} incorrect steps`;
  if (first === undefined) return firstError === null ? "no error" : "no lasting error";
  return `${first === firstError ? "first" : "lasting"} error at step ${first + 1}`;
}

function paintSaving(traceView, outbox) {
  const unsaved = outbox.trouble ? outbox.entries.length : outbox.refused.length;
  const saving = byId("saving");
  saving.classList.toggle("unsaved", unsaved > 0);
  if (unsaved) saving.textContent = `${unsaved} unsaved`;
  else if (traceView?.isSubmitted && traceView.draftState === "none")
    saving.textContent = "Submitted";
  else if (traceView?.isSubmitted) saving.textContent = "Not sent yet";
  else if (!["edited", "sending"].includes(traceView?.draftState)) {
    saving.textContent = DRAFT_TEXTS[traceView?.draftState] ?? "";
  }
}

function paintTrouble(outbox, fetchTrouble, traceView) {
  const shown = traceView?.conflict ? outbox.refusedFor(traceView).map((entry) => entry.key) : [];
  const refused = outbox.refused.find((entry) => !shown.includes(entry.key));
  const delay = signIn.otherPerson ? { outcome: "signed_out" } : (outbox.trouble ?? fetchTrouble);
  byId("trouble").hidden = !delay && !refused;
  byId("trouble-sign-in").hidden = delay?.outcome !== "signed_out";
  byId("trouble-retry").hidden = !delay;
  byId("trouble-open").hidden = byId("trouble-discard").hidden = Boolean(delay);
  let text = "";
  if (signIn.otherPerson) {
    const { username } = byId("session").dataset;
    text = `${signIn.otherPerson} This screen is ${username}'s, and its work waits here until ${username} signs in again.`;
  } else if (outbox.trouble) {
    text = `Not saved yet. ${delay.cause} Your ratings are kept in this browser, and will be sent as soon as they can be.`;
  } else if (delay) {
    text = `Could not fetch the next trace. ${delay.cause}`;
  } else if (refused) {
    text = `One trace was not saved. ${refused.refusal} Your ratings are kept in this browser.`;
    byId("trouble-open").href = refused.page;
  }
  if (byId("trouble-text").textContent !== text) byId("trouble-text").textContent = text;
}
