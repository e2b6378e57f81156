// A task queued in a frame's callback runs once that frame is laid out and painted.

// The time from the request until the current step is painted, with its formulas typeset.
window.opened = new Promise((resolve) => {
  requestAnimationFrame(function check() {
    const step = document.querySelector("[data-step][aria-current]");
    if (!step || step.querySelector("[data-tex]")) requestAnimationFrame(check);
    else setTimeout(() => resolve(performance.now()));
  });
});

window.timings = [];
addEventListener(
  "keydown",
  ({ timeStamp }) => {
    requestAnimationFrame(() => {
      setTimeout(() => window.timings.push(performance.now() - timeStamp));
    });
  },
  true,
);
