// My labels: list and send the submissions that this browser still holds.

import { Outbox } from "./label/outbox.js";

const ACTION_NAMES = { skip: "Skipped", resume: "Reopened" };
const FINISH_NAMES = { give_up: "Gave up", bad_problem: "Bad problem" };

const card = document.getElementById("unsent");
const outbox = new Outbox(paint);
let painted = "";

paint();
outbox.send();
addEventListener("online", () => outbox.send());
addEventListener("storage", paint);
card.querySelector("[data-send]").addEventListener("click", () => outbox.send());

function paint() {
  // An entry's page is an address under its own project's labelling screen.
  const entries = outbox.entries.filter(({ page }) => page.startsWith(card.dataset.home));
  const { trouble, notice } = outbox;
  const state = JSON.stringify([entries, trouble, notice]);
  if (state === painted) return; // or each retry would take the focus off a button
  painted = state;

  card.hidden = !entries.length;
  card.querySelector("[role=list]").replaceChildren(...entries.map(rowOf));
  card.querySelector("[data-waiting]").hidden = entries.every((entry) => entry.refusal);
  card.querySelector("[role=status]").textContent = trouble?.cause ?? "Sending…";
  card.querySelector("[data-sign-in]").hidden = trouble?.outcome !== "signed_out";
  Object.assign(document.getElementById("sent-notice"), { hidden: !notice, textContent: notice });
}

function rowOf(entry) {
  const row = card.querySelector("template").content.firstElementChild.cloneNode(true);
  row.querySelector(".opening").textContent = entry.opening || `Assignment ${entry.assignment}`;
  row.querySelector("[data-verdict]").textContent = verdictOf(entry);
  row.querySelector(".bad").textContent = entry.refusal ? `Not saved. ${entry.refusal}` : "";
  row.querySelector("a").href = entry.page;
  const discard = row.querySelector("button");
  discard.hidden = !entry.refusal;
  discard.addEventListener("click", () => {
    if (confirm("Discard these ratings? They cannot be brought back.")) outbox.discard([entry]);
  });
  return row;
}

function verdictOf({ action, body }) {
  const name = ACTION_NAMES[action] ?? FINISH_NAMES[body.finish];
  if (name) return `${name}.`;
  const step = body.ratings.indexOf(-1) + 1;
  return step ? `Step ${step} is incorrect.` : "No error.";
}
