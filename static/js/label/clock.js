// A hard step can be read this long without a touch. A longer silence is a break.
const LONGEST_PAUSE_MS = 120_000;

/** Counts active time: while the page is visible and the person shows signs of life. */
export function startClock(addTime) {
  let last = performance.now();
  let wasVisible = !document.hidden;

  function tick() {
    const now = performance.now();
    if (wasVisible) addTime(Math.round(Math.min(now, last + LONGEST_PAUSE_MS)) - Math.round(last));
    last = now;
    wasVisible = !document.hidden;
  }

  for (const sign of ["keydown", "pointerdown", "pointermove", "scroll", "visibilitychange"]) {
    document.addEventListener(sign, tick, { capture: true, passive: true });
  }
  return tick;
}
