import { SITE_PATH } from "../address.js";
import { PERSON } from "./server.js";

// Sites on one host share this storage, and a restored copy of a site has the same people.
const PREFIX = `steplabel${SITE_PATH}:${PERSON}:`;

// What the browser refuses to keep stays here, for as long as the page does.
const inMemory = new Map();

export const storage = {
  get(key) {
    return JSON.parse(inMemory.get(key) ?? attempt(() => localStorage.getItem(PREFIX + key)));
  },

  set(key, value) {
    const text = JSON.stringify(value);
    try {
      localStorage.setItem(PREFIX + key, text);
      inMemory.delete(key);
    } catch {
      inMemory.set(key, text);
    }
  },

  remove(key) {
    inMemory.delete(key);
    attempt(() => localStorage.removeItem(PREFIX + key));
  },

  keys(start) {
    const kept = (attempt(() => Object.keys(localStorage)) ?? [])
      .filter((key) => key.startsWith(PREFIX))
      .map((key) => key.slice(PREFIX.length));
    return [...new Set([...kept, ...inMemory.keys()])].filter((key) => key.startsWith(start));
  },

  /** Call `listener` with the key and value of whatever another tab stores. */
  onChange(listener) {
    addEventListener("storage", ({ key, newValue }) => {
      if (key?.startsWith(PREFIX)) listener(key.slice(PREFIX.length), JSON.parse(newValue));
    });
  },

  get isOnlyInMemory() {
    return inMemory.size > 0;
  },
};

function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}
