import { fitToWidth, typeset } from "../maths.js";

// About a screenful of steps is typeset before it shows, and more of them between key presses.
const AT_ONCE = { above: 2, below: 8 };
const AHEAD = 100;
const REST_MS = 150;
const SLICE_MS = 4;
const PAGE = 0.8;

/** The part of a trace that is in sight: scrolls it, and typesets what comes near. */
export class View {
  #shown = null;
  #timer = 0;
  #watcher;

  constructor(sheet) {
    this.sheet = sheet;
    this.list = sheet.list;
    this.#watcher = new IntersectionObserver((entries) => this.#prepareGroups(entries), {
      root: this.list,
      rootMargin: "20% 0px",
    });
    this.list.addEventListener("scroll", () => this.#offerMore(), { passive: true });
    typeset(sheet.root.querySelector(".context"));
    this.#prepareNearCursor();
  }

  enter() {
    this.#shown = null;
    fitToWidth(this.sheet.root.querySelector(".context"));
    for (const group of this.list.children) this.#watcher.observe(group);
  }

  leave() {
    this.#watcher.disconnect();
    clearTimeout(this.#timer);
  }

  /** Scroll so that `target` shows, or else the current step and a little of what follows it. */
  reveal(target) {
    const { currentStep, work, outline } = this.sheet;
    const hasMoved = this.#shown !== currentStep;
    this.#shown = currentStep;
    this.#prepareNearCursor();
    const view = this.list.getBoundingClientRect();
    const { top, bottom } = (target ?? currentStep).getBoundingClientRect();
    const [above, below] = [Math.min(72, view.height / 8), view.height / 4];
    // Someone who is halfway down a long step keeps their place.
    const isBeingRead = !hasMoved && top < view.top + above && bottom > view.top + below;
    if (target || !isBeingRead) {
      const start = target || !hasMoved ? top : this.#topWithContext(top, view.height / 2);
      const tooLow = Math.max(0, bottom + below - view.bottom);
      this.list.scrollTop += Math.min(tooLow, start - above - view.top);
    }
    if (hasMoved) outline?.reveal(work.cursor);
    this.#offerMore();
  }

  turnPage(direction) {
    this.list.scrollTop += direction * PAGE * this.list.clientHeight;
  }

  /** What the user or a tool said just before a step belongs in sight with it, where it fits. */
  #topWithContext(top, room) {
    const { work, steps } = this.sheet;
    const context = steps.slice((work.before(work.cursor) ?? -1) + 1, work.cursor).slice(-5);
    const tops = context.map((step) => step.getBoundingClientRect().top);
    return tops.find((other) => top - other < room) ?? top;
  }

  #offerMore() {
    const { currentStep, tools } = this.sheet;
    const { bottom } = currentStep.querySelector(".text").getBoundingClientRect();
    const runsOn = bottom > this.list.getBoundingClientRect().bottom;
    tools.querySelector("[data-command=readOn]").hidden = !runsOn;
  }

  #prepareGroups(entries) {
    const near = entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target);
    for (const group of near) {
      for (const step of group.children) this.sheet.prepare(step);
      this.#watcher.unobserve(group);
    }
    fitToWidth(...near);
  }

  #prepareNearCursor() {
    const { steps, work } = this.sheet;
    const from = Math.max(0, work.cursor - AT_ONCE.above);
    for (const step of steps.slice(from, work.cursor + AT_ONCE.below)) this.sheet.prepare(step);
    clearTimeout(this.#timer);
    const ahead = steps.slice(work.cursor, work.cursor + AHEAD);
    this.#timer = setTimeout(() => this.#prepareInSlices(ahead), REST_MS);
  }

  #prepareInSlices(steps) {
    const until = performance.now() + SLICE_MS;
    while (steps.length && performance.now() < until) this.sheet.prepare(steps.shift());
    if (steps.length) this.#timer = setTimeout(() => this.#prepareInSlices(steps), SLICE_MS);
  }
}
