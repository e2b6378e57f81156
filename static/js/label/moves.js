// The commands that move the cursor or the view, and change no work.

import { hint } from "./bar.js";

const DIGITS_JOIN_MS = 700;

let typed = { number: 0, at: 0 };

export function endNumber() {
  typed = { number: 0, at: 0 };
}

/** Move the cursor. With no `step` to go to, it stays. */
export function moveTo(desk, step) {
  const { work } = desk.sheet;
  work.moveTo(step ?? work.cursor);
  desk.moved();
}

export const MOVES = {
  up: (desk, work) => moveTo(desk, work.before(work.cursor)),
  down: (desk, work) => moveTo(desk, work.after(work.cursor)),
  first: (desk, work) => moveTo(desk, work.after(-1)),
  last: (desk, work) => moveTo(desk, work.before(work.ratings.length)),
  point: (desk, _, step) => moveTo(desk, desk.sheet.steps.indexOf(step)),
  readOn: ({ sheet }) => sheet.view.turnPage(1),
  readBack: ({ sheet }) => sheet.view.turnPage(-1),

  previousStop(desk, { cursor }) {
    const stop = desk.sheet.stops.findLast((step) => step < cursor);
    moveTo(desk, stop);
  },

  nextStop(desk, { cursor }) {
    const stop = desk.sheet.stops.find((step) => step > cursor);
    moveTo(desk, stop);
  },

  digit(desk, work, digit) {
    const now = performance.now();
    const joined = now - typed.at < DIGITS_JOIN_MS ? typed.number * 10 + digit : digit;
    const number = joined <= work.ratings.length ? joined : digit;
    typed = { number, at: now };
    const isStep = number >= 1 && number <= work.ratings.length;
    if (isStep) moveTo(desk, number - 1);
    if (!isStep || number !== joined) {
      hint(`There is no step ${joined}. This is step ${work.cursor + 1}.`);
    }
  },
};
