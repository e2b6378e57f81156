import { SITE_PATH } from "../address.js";
import { readCookie } from "../cookies.js";

const TIMEOUT_MS = 10_000;
const LONGEST_WAIT_MS = 60_000;
const KEEPALIVE_CHARACTERS = 8_000;

/** The pseudonym of the person whom this page was drawn for. */
export const PERSON = document.querySelector("[data-person]").dataset.person;

export const actionUrl = (assignment, action) =>
  `${SITE_PATH}/api/v1/assignments/${assignment}/${action}/`;

/** While someone else is signed in to this browser, `otherPerson` says so in words. */
export const signIn = { otherPerson: "" };

/**
 * POST JSON as the person whose screen this is, and never throw. `outcome` is "done", "refused"
 * (the same again would be too), "signed_out" or "failed" (both worth another try, though not
 * before `waitMs`). A refusal of a stale write comes with the server's `current` work.
 */
export async function post(url, data = {}) {
  const reply = await send(url, data);
  if (reply.outcome !== "failed") signIn.otherPerson = reply.isOtherPerson ? reply.cause : "";
  return reply;
}

async function send(url, data) {
  const body = JSON.stringify(data);
  try {
    const response = await fetch(url, {
      method: "POST",
      body,
      headers: {
        "Content-Type": "application/json",
        "X-CSRFToken": readCookie("csrftoken"),
        "Steplabel-Person": PERSON,
      },
      redirect: "manual",
      signal: AbortSignal.timeout(TIMEOUT_MS),
      keepalive: body.length < KEEPALIVE_CHARACTERS,
    });
    const { status, headers } = response;
    const text = await response.text();
    if (response.ok) return { outcome: "done", text, headers };
    if (response.type === "opaqueredirect" || status === 401 || status === 403) {
      return { outcome: "signed_out", cause: "You are signed out." };
    }
    if (status === 413) return { outcome: "refused", cause: "Its notes are too long." };
    if (status === 429 || status === 503) {
      const waitMs = Math.min(1000 * Number(headers.get("Retry-After")) || 0, LONGEST_WAIT_MS);
      return { outcome: "failed", cause: "The server is busy.", waitMs };
    }
    const refusal = [400, 404, 409].includes(status) ? JSON.parse(text) : {};
    const { detail, current, signed_in, is_paused } = refusal;
    if (is_paused) return { outcome: "failed", cause: detail };
    if (signed_in) return { outcome: "signed_out", cause: detail, isOtherPerson: true };
    if (detail) return { outcome: "refused", cause: detail, current };
    return { outcome: "failed", cause: `The server answered with error ${status}.` };
  } catch {
    return { outcome: "failed", cause: "The server does not answer." };
  }
}
