// Light or dark: the system's choice, until the reader makes one.

import { h } from "./dom.js";

const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");
const listeners = [];

function apply(isDark) {
  root.dataset.theme = isDark ? "dark" : "light";
  listeners.forEach((listener) => listener());
}

apply(system.matches);
system.addEventListener("change", () => apply(system.matches));

export const onThemeChange = (listener) => listeners.push(listener);

/** A variable of theme.css, for canvases and charts. */
export const token = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

export const themeButton = () =>
  h("button.theme", {
    title: "Switch between light and dark",
    "aria-label": "Switch between light and dark",
    onclick: () => apply(root.dataset.theme !== "dark"),
  });
