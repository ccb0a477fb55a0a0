// Predicted throughput against one setting, with the present value marked.

import { fill, h, tabs } from "../dom.js";
import { bytes, estimate } from "../format.js";
import { plain, plot, translucent } from "../plot.js";
import { token } from "../theme.js";

export function scalingCurves(loader) {
  const curves = (loader.curves ?? []).filter((curve) => curve.points.length > 1);
  if (!curves.length) return null;
  const isAdvised = ({ setting }) => setting in (loader.suggestions?.[0]?.settings ?? {});
  curves.sort((a, b) => isAdvised(b) - isAdvised(a));
  const holder = h(".grows");
  const show = (curve) =>
    fill(
      holder,
      plot(`Samples a second against ${curve.setting}`, 250, () => figure(curve, loader)),
    );
  show(curves[0]);
  const heading = h(
    ".heading",
    h("h3", "Predicted samples/s"),
    curves.length > 1 && tabs(curves, (curve) => curve.setting, show),
  );
  return h(".card.curve", heading, holder);
}

function figure({ setting, current, points }, { samples_per_second: measured }) {
  const [blue, orange] = [token("sample"), token("now")];
  const column = (name) => points.map((point) => point[name]);
  const x = column("value");
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const isMarked = measured != null && typeof current === "number";
  const traces = [
    { ...edge, y: column("low") },
    { ...edge, y: column("high"), fill: "tonexty", fillcolor: translucent(blue, 0.14) },
    {
      x,
      y: column("samples_per_second"),
      mode: "lines+markers",
      line: { color: blue, width: 2 },
      marker: { size: 7, symbol: points.map((point) => (point.fits === false ? "x-thin-open" : "circle")) },
      hovertext: points.map((point) => describe(setting, point)),
      hoverinfo: "text",
      cliponaxis: false,
    },
    isMarked && {
      x: [current],
      y: [measured],
      mode: "markers",
      marker: { size: 12, color: orange, line: { color: token("card"), width: 2 } },
      hovertext: `Measured: ${estimate(measured)} samples/s`,
      hoverinfo: "text",
      cliponaxis: false,
    },
  ];
  const top = Math.max(measured ?? 0, ...column("high"), ...column("samples_per_second"));
  const now = {
    x: current,
    y: measured,
    text: `<b>now: ${current}</b>`,
    showarrow: false,
    bgcolor: translucent(token("card"), 0.85),
    yshift: measured > 0.25 * top ? -19 : 19,
    font: { color: orange },
  };
  const layout = {
    xaxis: { title: plain(setting), tickvals: Math.max(...x) <= 32 ? x : undefined, tickangle: 0 },
    yaxis: { range: [0, 1.18 * top], tickformat: ",~r" },
    annotations: isMarked ? [now] : [],
  };
  return { traces: traces.filter(Boolean), layout };
}

function describe(setting, { value, samples_per_second: rate, low, high, memory_bytes: memory, fits }) {
  const lines = [
    `<b>${plain(setting)}=${value}</b>`,
    `about ${estimate(rate)} samples/s (${estimate(low)} to ${estimate(high)})`,
    memory != null && `${bytes(memory)} of memory`,
    fits === false && "more than this machine has room for",
  ];
  return lines.filter(Boolean).join("<br>");
}
