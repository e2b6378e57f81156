// A panel's rows, of which one is current.

import { setAttribute } from "./dom.js";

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
