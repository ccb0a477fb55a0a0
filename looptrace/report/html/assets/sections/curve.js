// Predicted throughput against one setting: with the others as they are, and as the advice beside it would have them.

import { fill, h, legend, tabs } from "../dom.js";
import { bytes, estimate } from "../format.js";
import { plain, plot, translucent } from "../plot.js";
import { token } from "../theme.js";

export function scalingCurves(loader) {
  const curves = (loader.curves ?? []).filter((curve) => curve.points.length > 1);
  if (!curves.length) return null;
  const isAdvised = ({ setting }) => setting in (loader.suggestions?.[0]?.settings ?? {});
  curves.sort((a, b) => isAdvised(b) - isAdvised(a));
  const [holder, key] = [h(".grows"), h("")];
  const show = (curve) => {
    fill(
      holder,
      plot(`Samples a second against ${curve.setting}`, 250, () => figure(curve, loader)),
    );
    const lines = linesOf(curve).map(({ name, colour }) => [name, colour]);
    fill(key, legend([["measured", "now"], ...lines]), h("p.caption", "Shading shows how far off a prediction may be."));
  };
  show(curves[0]);
  const heading = h(
    ".heading",
    h("h3", "Predicted samples a second"),
    curves.length > 1 && tabs(curves, (curve) => curve.setting, show),
  );
  return h(".card.curve", heading, holder, key);
}

const linesOf = ({ points, advised }) =>
  [
    { name: advised ? "with no other change" : "predicted", colour: "sample", points },
    advised && { name: `with ${advised.label}`, colour: "step", points: advised.points },
  ].filter(Boolean);

function tracesOf(setting, { name, colour, points }) {
  const column = (figure) => points.map((point) => point[figure]);
  const edge = { x: column("value"), mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  return [
    { ...edge, y: column("low") },
    { ...edge, y: column("high"), fill: "tonexty", fillcolor: translucent(token(colour), 0.14) },
    {
      x: column("value"),
      y: column("samples_per_second"),
      mode: "lines+markers",
      line: { color: token(colour), width: 2 },
      marker: { size: 7, symbol: points.map((point) => (point.fits === false ? "x-thin-open" : "circle")) },
      hovertext: points.map((point) => describe(setting, name, point)),
      hoverinfo: "text",
      cliponaxis: false,
    },
  ];
}

function figure(curve, { samples_per_second: measured }) {
  const [{ setting, current }, lines, orange] = [curve, linesOf(curve), token("now")];
  const x = curve.points.map((point) => point.value);
  const isMarked = measured != null && typeof current === "number";
  const traces = [
    ...lines.flatMap((line) => tracesOf(setting, line)),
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
  const top = Math.max(measured ?? 0, ...lines.flatMap(({ points }) => points.map((point) => point.high)));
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

function describe(setting, name, { value, samples_per_second: rate, low, high, memory_bytes: memory, fits }) {
  const lines = [
    `<b>${plain(setting)}=${value}</b>, ${plain(name)}`,
    `about ${estimate(rate)} samples/s (${estimate(low)} to ${estimate(high)})`,
    memory != null && `${bytes(memory)} of memory`,
    fits === false && "more than this machine has room for",
  ];
  return lines.filter(Boolean).join("<br>");
}
