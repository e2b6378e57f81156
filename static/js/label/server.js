import { readCookie } from "../cookies.js";

const TIMEOUT_MS = 10_000;
const LONGEST_WAIT_MS = 60_000;
const KEEPALIVE_CHARACTERS = 8_000;

export const actionUrl = (assignment, action) => `/api/v1/assignments/${assignment}/${action}/`;

/**
 * POST JSON, and never throw. `outcome` is "done", "refused" (the same again would be too),
 * "signed_out" or "failed" (both worth another try, though not before `waitMs`).
 */
export async function post(url, data = {}) {
  const body = JSON.stringify(data);
  try {
    const response = await fetch(url, {
      method: "POST",
      body,
      headers: { "Content-Type": "application/json", "X-CSRFToken": readCookie("csrftoken") },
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
    const detail = [400, 404, 409].includes(status) && JSON.parse(text).detail;
    if (detail) return { outcome: "refused", cause: detail };
    return { outcome: "failed", cause: `The server answered with error ${status}.` };
  } catch {
    return { outcome: "failed", cause: "The server does not answer." };
  }
}
