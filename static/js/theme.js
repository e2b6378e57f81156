import { writeCookie } from "./cookies.js";

export function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  writeCookie("steplabel_theme", root.dataset.theme === system ? "" : root.dataset.theme);
}
