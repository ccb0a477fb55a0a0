// Numbers as people read them: three significant digits and a unit.

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

/** Formats pass a missing value through, so that tables and lists can leave it out. */
const optional =
  (format) =>
  (value, ...rest) =>
    value == null ? null : format(value, ...rest);

const inUnits = (units) =>
  optional((value) => {
    const [size, unit] = units.find(([size, , from = size]) => Math.abs(value) >= 0.9995 * from) ?? units.at(-1);
    return value === 0 ? "0" : `${rounded.format(value / size)} ${unit}`;
  });

export const number = optional((value) =>
  (Math.abs(value) >= 100 || Number.isInteger(value) ? whole : rounded).format(value),
);
export const estimate = optional((value) => rounded.format(value));
export const bytes = inUnits([
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
  [1, "B"],
]);
export const duration = inUnits([
  [36e11, "h", 72e11],
  [6e10, "min", 3e11],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
]);
export const seconds = optional((value) => duration(value * 1e9));
export const count = (amount, one, many = `${one}s`) => `${number(amount)} ${amount === 1 ? one : many}`;
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Leaves out the sentences that do not apply. */
export const sentences = (...all) => all.filter(Boolean).join(" ");

/** The start of a text, with an ellipsis if there is more. Half a number would read as another, so none is cut. */
export function shortened(text, length) {
  if (text.length <= length) return text;
  const kept = text.slice(0, length);
  return `${/\d/.test(text[length]) ? kept.replace(/-?\d+$/, "") : kept}…`;
}

/** Never rounds to 0% or 100% what is not. */
export const percent = optional((share) => {
  if (share > 0 && share < 0.005) return "<1%";
  return share >= 0.995 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`;
});

/** A time since the run began, with the digits that tell it from one `resolution` later. */
export function moment(time, resolution = 1e6) {
  const digits = Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(resolution))));
  return `${(time / 1e9).toFixed(digits)} s`;
}
