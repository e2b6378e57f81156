// A table that is too wide for its place becomes a list on a narrow screen, and else scrolls.

const NARROW = matchMedia("(max-width: 760px)");

let width = document.documentElement.clientWidth;

// A phone also resizes whenever its address bar slides away.
addEventListener("resize", () => {
  if (width !== document.documentElement.clientWidth) fitTables(document);
  width = document.documentElement.clientWidth;
});
addEventListener("htmx:afterSwap", ({ target }) => fitTables(target));
addEventListener("toggle", ({ target }) => fitTables(target), true);

export function fitTables(root) {
  const tables = [...root.querySelectorAll(".page table:not(.prose table)")];
  for (const table of tables) table.classList.remove("stacked", "scrolling");
  for (const table of tables.filter(isTooWide)) {
    const box = table.closest(".scrolls");
    if (NARROW.matches && !table.matches(".keeps-columns")) stack(table);
    else if (box) box.tabIndex = 0;
    else {
      table.classList.add("scrolling");
      table.tabIndex = 0;
    }
  }
}

function isTooWide(table) {
  const { paddingLeft, paddingRight } = getComputedStyle(table.parentElement);
  const padding = Number.parseFloat(paddingLeft) + Number.parseFloat(paddingRight);
  return table.offsetWidth > Math.max(0, table.parentElement.clientWidth - padding) + 1;
}

/** The headings are hidden, so each cell names its column. */
function stack(table) {
  const headings = [...(table.tHead?.rows[0].cells ?? [])].flatMap((heading) =>
    Array(heading.colSpan).fill(heading.title || heading.textContent.trim()),
  );
  for (const cell of table.querySelectorAll(":scope > tbody > tr > td")) {
    const hasContent = cell.firstElementChild || cell.textContent.trim();
    cell.dataset.column = (hasContent && headings[cell.cellIndex]) || "";
  }
  table.classList.add("stacked");
}
