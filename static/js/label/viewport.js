import { fitToWidth, typeset } from "../maths.js";

// About a screenful of steps is typeset before it shows, and more of them between key presses.
const AT_ONCE = { above: 4, below: 5 };
const AHEAD = 100;
const REST_MS = 150;
const SLICE_MS = 4;
const SETTLING_FRAMES = 4;
const PAGE = 0.8;

/** The part of a trace that is in sight: scrolls it, and typesets what comes near. */
export class Viewport {
  #shown = null;
  #laidOut = new Set();
  #frame = 0;
  #timer = 0;
  #isHeld = false;
  #watcher;

  constructor(traceView) {
    this.traceView = traceView;
    this.list = traceView.list;
    this.#watcher = new IntersectionObserver((entries) => this.#prepareGroups(entries), {
      root: this.list,
      rootMargin: "20% 0px",
    });
    this.list.addEventListener("scroll", () => this.#offerMore(), { passive: true });
    typeset(traceView.root.querySelector(".context"));
    this.#prepareNearCursor();
  }

  enter() {
    this.#shown = null;
    fitToWidth(this.traceView.root.querySelector(".context"));
    for (const group of this.list.children) this.#watcher.observe(group);
  }

  leave() {
    this.#watcher.disconnect();
    cancelAnimationFrame(this.#frame);
    clearTimeout(this.#timer);
  }

  /** Scroll so that `target` shows, or else the current step and a little of what follows it. */
  reveal(target) {
    const { currentStep, work, outline } = this.traceView;
    const hasMoved = this.#shown !== currentStep;
    this.#shown = currentStep;
    this.#prepareNearCursor();
    cancelAnimationFrame(this.#frame);
    if (hasMoved) outline?.reveal(work.cursor);
    if (this.#isHeld) return;
    if (target || !hasMoved) {
      if (target || !this.#isBeingRead) this.#scrollTo(target ?? currentStep);
    } else {
      this.#follow(this.list.matches(".lazy") ? SETTLING_FRAMES : 0);
    }
    this.#offerMore();
  }

  /** Make a change, and leave `element` where it is on the screen. */
  holdStill(element, change) {
    const { top } = element.getBoundingClientRect();
    this.#isHeld = true;
    try {
      change();
    } finally {
      this.#isHeld = false;
    }
    if (element.isConnected) this.list.scrollTop += element.getBoundingClientRect().top - top;
  }

  /** Show as much of `target` as leaves the step being rated in sight. */
  revealWithCurrent(target) {
    const { currentStep } = this.traceView;
    const isBelow = target.getBoundingClientRect().top > currentStep.getBoundingClientRect().top;
    cancelAnimationFrame(this.#frame);
    this.#scrollTo(target, isBelow ? currentStep : target);
  }

  turnPage(direction) {
    cancelAnimationFrame(this.#frame);
    this.list.scrollTop += direction * PAGE * this.list.clientHeight;
  }

  /** Someone who is halfway down a long step keeps their place. */
  get #isBeingRead() {
    const view = this.list.getBoundingClientRect();
    const { top, bottom } = this.traceView.currentStep.getBoundingClientRect();
    return top < view.top && bottom > view.top + view.height / 4;
  }

  /** Steps that come into sight trade a guessed height for their own, which shifts the rest. */
  #follow(frames) {
    const { currentStep } = this.traceView;
    this.#scrollTo(currentStep, this.#contextInSight());
    if (frames) this.#frame = requestAnimationFrame(() => this.#follow(frames - 1));
  }

  #scrollTo(last, first = last) {
    const view = this.list.getBoundingClientRect();
    const [above, below] = [Math.min(72, view.height / 8), view.height / 4];
    const tooLow = Math.max(0, last.getBoundingClientRect().bottom + below - view.bottom);
    const by = Math.min(tooLow, first.getBoundingClientRect().top - above - view.top);
    if (Math.abs(by) >= 1) this.list.scrollTop += by;
  }

  /** What the user or a tool said just before a step belongs in sight with it, where it fits. */
  #contextInSight() {
    const { work, steps, currentStep } = this.traceView;
    const context = steps.slice((work.before(work.cursor) ?? -1) + 1, work.cursor).slice(-5);
    const limit = currentStep.getBoundingClientRect().top - this.list.clientHeight / 2;
    return context.find((step) => step.getBoundingClientRect().top > limit);
  }

  #offerMore() {
    const { currentStep, tools } = this.traceView;
    const { bottom } = currentStep.querySelector(".text").getBoundingClientRect();
    const runsOn = bottom > this.list.getBoundingClientRect().bottom;
    tools.querySelector("[data-command=readOn]").hidden = !runsOn;
  }

  #prepareGroups(entries) {
    const near = entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target);
    for (const group of near) {
      for (const step of group.children) this.traceView.prepare(step);
      this.#watcher.unobserve(group);
    }
    fitToWidth(...near);
  }

  #prepareNearCursor() {
    const { steps, work } = this.traceView;
    const from = Math.max(0, work.cursor - AT_ONCE.above);
    const near = steps.slice(from, work.cursor + AT_ONCE.below);
    for (const step of near) this.traceView.prepare(step);
    const groups = new Set(near.map((step) => step.parentElement));
    for (const group of [...this.#laidOut, ...groups]) {
      group.classList.toggle("near", groups.has(group));
    }
    this.#laidOut = groups;
    clearTimeout(this.#timer);
    const ahead = steps.slice(work.cursor, work.cursor + AHEAD);
    this.#timer = setTimeout(() => this.#prepareInSlices(ahead), REST_MS);
  }

  #prepareInSlices(steps) {
    const until = performance.now() + SLICE_MS;
    while (steps.length && performance.now() < until) this.traceView.prepare(steps.shift());
    if (steps.length) this.#timer = setTimeout(() => this.#prepareInSlices(steps), SLICE_MS);
  }
}
