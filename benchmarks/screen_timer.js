// Records, for each Enter, the time from the key press until the next trace has been painted.
window.timings = [];

addEventListener(
  "keydown",
  (event) => {
    if (event.key !== "Enter") return;
    const shown = () => document.querySelector("[data-trace]")?.dataset.trace;
    const before = shown();
    requestAnimationFrame(function check() {
      const isReady = shown() && shown() !== before && !document.querySelector("[data-tex]");
      if (!isReady) return requestAnimationFrame(check);
      // A task queued in a frame's callback runs once that frame is laid out and painted.
      setTimeout(() => window.timings.push(performance.now() - event.timeStamp));
    });
  },
  true,
);
