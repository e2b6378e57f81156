// The bar at the foot of the screen: what Enter will do, and what is saved.

import { paintConflict } from "./conflict.js";
import { byId } from "./dom.js";
import { session } from "./server.js";
import { MARK_NAMES, RATING_NAMES } from "./work.js";

const HINT_MS = 4000;
const DRAFT_TEXTS = { saved: "Draft saved", offline: "Draft kept here" };

let hintTimer = 0;

export function hint(text) {
  byId("hint").textContent = text;
  clearTimeout(hintTimer);
  if (text) hintTimer = setTimeout(() => hint(""), HINT_MS);
}

export function paintBar({ sheet, outbox, supplyTrouble }) {
  const isStopped = Boolean(session.otherPerson);
  byId("stage").inert = isStopped;
  for (const button of document.querySelectorAll(".verdicts button")) {
    button.disabled = !sheet || isStopped;
  }
  byId("submit").textContent = sheet ? submitText(sheet) : "Submit";
  const isReady = sheet?.work.firstUnrated === null || sheet?.awaitsConfirmation;
  byId("submit").classList.toggle("unready", !isReady);
  byId("submit").classList.toggle("doubtful", Boolean(sheet?.isWarned));
  byId("skip").textContent = sheet?.isSubmitted ? "Leave" : "Skip";
  paintSaving(sheet, outbox);
  paintTrouble(outbox, supplyTrouble, sheet);
  paintConflict(sheet);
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
    const step = Math.min(work.focus, work.reach - 1);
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

function paintSaving(sheet, outbox) {
  const unsaved = outbox.trouble ? outbox.entries.length : outbox.refused.length;
  const saving = byId("saving");
  saving.classList.toggle("unsaved", unsaved > 0);
  if (unsaved) saving.textContent = `${unsaved} unsaved`;
  else if (sheet?.isSubmitted && sheet.draftState === "none") saving.textContent = "Submitted";
  else if (sheet?.isSubmitted) saving.textContent = "Not sent yet";
  else if (!["edited", "sending"].includes(sheet?.draftState)) {
    saving.textContent = DRAFT_TEXTS[sheet?.draftState] ?? "";
  }
}

function paintTrouble(outbox, supplyTrouble, sheet) {
  const shown = sheet?.conflict ? outbox.refusedFor(sheet).map((entry) => entry.key) : [];
  const refused = outbox.refused.find((entry) => !shown.includes(entry.key));
  const delay = session.otherPerson ? { outcome: "signed_out" } : (outbox.trouble ?? supplyTrouble);
  byId("trouble").hidden = !delay && !refused;
  byId("trouble-sign-in").hidden = delay?.outcome !== "signed_out";
  byId("trouble-retry").hidden = !delay;
  byId("trouble-open").hidden = byId("trouble-discard").hidden = Boolean(delay);
  let text = "";
  if (session.otherPerson) {
    const { username } = byId("desk").dataset;
    text = `${session.otherPerson} This screen is ${username}'s, and its work waits here until ${username} signs in again.`;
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
