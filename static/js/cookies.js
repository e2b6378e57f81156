import { SITE_PATH } from "./address.js";

const YEAR_IN_SECONDS = 365 * 24 * 60 * 60;

export function readCookie(name) {
  const pair = document.cookie.split("; ").find((each) => each.startsWith(`${name}=`));
  return pair ? decodeURIComponent(pair.slice(name.length + 1)) : "";
}

export function writeCookie(name, value) {
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API needs HTTPS
  document.cookie = `${name}=${encodeURIComponent(value)}; path=${SITE_PATH}/; max-age=${YEAR_IN_SECONDS}; samesite=lax`;
}
