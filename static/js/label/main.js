import { Desk } from "./desk.js";
import { byId } from "./dom.js";
import { listen } from "./input.js";
import { storage } from "./storage.js";

const desk = new Desk(byId("desk"));
listen(desk);
desk.start();

for (const sign of ["online", "focus", "visibilitychange"])
  addEventListener(sign, () => desk.outbox.send());

addEventListener("beforeunload", (event) => {
  if (storage.isOnlyInMemory && desk.outbox.entries.length) event.preventDefault();
});

// Fetched now, the commonest maths fonts are there before a trace needs them.
for (const font of ["1em KaTeX_Main", "italic 1em KaTeX_Math", "1em KaTeX_Size2"]) {
  document.fonts.load(font).catch(() => {});
}
