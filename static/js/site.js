import { SITE_PATH } from "./address.js";
import { writeCookie } from "./cookies.js";
import { fitToWidth, typeset } from "./maths.js";
import { fitTables } from "./tables.js";
import { switchTheme } from "./theme.js";

let isPointing = false;

writeCookie("steplabel_zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

addEventListener("DOMContentLoaded", () => {
  const roots = document.querySelectorAll("[data-typeset]");
  roots.forEach(typeset);
  fitTables(document);
  fitToWidth(...roots);
});

// A refused form's first error comes into view, also from a fold or from far down the page.
addEventListener("load", () => {
  const field = "main [aria-invalid=true]";
  const notice = "main .notice.bad[role=alert]:not([hidden], [hidden] *)";
  const error = document.querySelector(
    document.querySelector("[autofocus]") ? field : `${field}, ${notice}`,
  );
  if (!error) return;
  for (const fold of document.querySelectorAll("details")) fold.open ||= fold.contains(error);
  if (error.tabIndex < 0) error.tabIndex = -1;
  error.focus({ preventScroll: true });
  (error.closest(".field")?.querySelector(".errorlist") ?? error).scrollIntoView({
    block: "center",
  });
});

// The browser cannot point at a field that it finds wrong while that is folded away.
addEventListener(
  "invalid",
  ({ target }) => target.closest("details")?.toggleAttribute("open", true),
  true,
);

addEventListener("click", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (menu && !menu.contains(event.target)) menu.open = false;

  const button = event.target.closest("button");
  if (!button) return;
  // The second click of a double click can land on the next page, on some other button.
  if (event.detail > 1 && button.type === "submit" && button.form?.matches("[method=post]")) {
    event.preventDefault();
    return;
  }
  if ("switchTheme" in button.dataset) switchTheme();
  if ("goBack" in button.dataset) history.back();
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) event.preventDefault();
  if (button.dataset.copy) copy(document.getElementById(button.dataset.copy), button);
});

addEventListener("keydown", (event) => {
  isPointing = false;
  const { enter } = event.target.dataset ?? {};
  if (!enter || event.key !== "Enter") return;
  event.preventDefault();
  document.getElementById(enter).click();
});

// A form that shows what its choices do. Arrow keys change a closed select, so they don't count.
addEventListener("pointerdown", () => {
  isPointing = true;
});
addEventListener("change", ({ target }) => {
  if (isPointing && target.matches("[data-live] :is(select, [type=checkbox])")) {
    target.form.requestSubmit();
  }
});

// Say so at once: a proxy may take the whole file before the server can refuse it.
addEventListener("change", ({ target }) => {
  const { mostBytes, tooLarge } = target.dataset;
  if (!mostBytes) return;
  target.setCustomValidity(target.files[0]?.size > Number(mostBytes) ? tooLarge : "");
  if (target.validity.customError) target.reportValidity();
});

addEventListener("submit", ({ submitter }) => {
  if (submitter?.dataset.busy) submitter.textContent = submitter.dataset.busy;
});

// After Back, the browser may show a kept page. To send its form then is a new request.
addEventListener("pageshow", ({ persisted }) => {
  for (const token of persisted ? document.getElementsByName("form_token") : []) {
    const shown = { type: "hidden", name: "shown_at", value: Date.now() };
    token.after(Object.assign(document.createElement("input"), shown));
  }
});

async function copy(field, button) {
  field.select();
  try {
    await navigator.clipboard.writeText(field.value);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: copy it now";
  }
}

// A part of the page is fetched only for the person whom the page was drawn for.
addEventListener("htmx:configRequest", ({ detail }) => {
  const token = document.querySelector("[name=form_token]");
  if (token && detail.verb === "get") detail.headers["X-Form-Token"] = token.value;
});

// htmx would say nothing of a failure, and would put the sign-in page where a fragment belongs.
addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (new URL(detail.xhr.responseURL).pathname === `${SITE_PATH}/login/`) {
    detail.shouldSwap = false;
    showFailure(detail, "You are signed out. Reload the page to sign in.");
  } else if (detail.isError) {
    const reply = new DOMParser().parseFromString(detail.serverResponse, "text/html");
    const cause = reply.querySelector("[role=alert]")?.textContent;
    showFailure(detail, cause ?? `The server answered ${detail.xhr.status}.`);
  }
});
addEventListener("htmx:sendError", ({ detail }) => {
  showFailure(detail, "The server did not answer. Try again.");
});
addEventListener("htmx:afterSwap", ({ detail }) => typeset(detail.elt));

function showFailure({ target }, text) {
  if ("quiet" in target.dataset) return;
  const notice = Object.assign(document.createElement("p"), { className: "notice bad" });
  notice.textContent = text;
  target.replaceChildren(notice);
}
