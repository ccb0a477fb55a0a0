// Builds elements. A string always becomes a text node, so users' names can never become markup.

/** `h("button.tab", { onclick }, "Text")`. The attributes are optional, and empty children are skipped. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, content);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** Text in which `backticks` mark code. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));

export const swatch = (colour) => h("span.swatch", { style: `background:var(--${colour})` });

/** Entries are [name, colour]. */
export const legend = (entries) =>
  h(
    ".legend",
    entries.map(([name, colour]) => h("span", swatch(colour), name)),
  );

export const meter = (share, colour) =>
  h(".meter", h("", { style: `width:${100 * Math.min(share, 1)}%;background:var(--${colour})` }));

export const card = (title, caption, ...body) => h(".card", h("h3", title), caption && h("p.caption", caption), body);

/** A card with tabs or a legend beside its title. */
export const cardWith = (title, aside, ...body) => h(".card", h(".heading", h("h3", title), aside), body);

export const section = (id, title, ...body) => h("section", { id }, h("h2", title), body);

/** A list of [name, value], without those that have no value. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(([, value]) => value != null).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

/** Columns are [heading, cell(row), style]. One that is empty in every row is left out. */
export function table(columns, rows, onPick) {
  const shown = columns.filter(([, cell]) => rows.some((row) => cell(row) != null));
  const line = (row) => {
    const cells = shown.map(([, cell, style = "number"]) => h(`td.${style}`, cell(row)));
    if (!onPick) return h("tr", cells);
    const onkeydown = (event) => event.key === "Enter" && onPick(row);
    return h("tr.link", { tabindex: 0, onclick: () => onPick(row), onkeydown }, cells);
  };
  const head = h(
    "tr",
    shown.map(([heading, , style = "number"]) => h(`th.${style}`, heading)),
  );
  return h(".scrolls", h("table", h("thead", head), h("tbody", rows.map(line))));
}

/** The first `limit` items, and a button for the rest. */
export function abridged(items, limit, render) {
  const holder = h("");
  const more = h("button.more", { onclick: () => fill(holder, render(items)) }, `Show all ${items.length}`);
  return fill(holder, render(items.slice(0, limit)), items.length > limit && more);
}

/** Buttons of which one is pressed. */
export function tabs(items, label, onPick, pressed = 0) {
  const pick = (chosen) => {
    buttons.forEach((button, at) => button.setAttribute("aria-selected", at === chosen));
    onPick(items[chosen]);
  };
  const buttons = items.map((item, at) =>
    h("button", { role: "tab", "aria-selected": at === pressed, onclick: () => pick(at) }, label(item)),
  );
  return h(".tabs", { role: "tablist" }, buttons);
}
