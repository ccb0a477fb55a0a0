// Charts. plotly takes a while to start, so it runs after the first paint, and draws one chart a turn.

import { h } from "./dom.js";
import { onThemeChange, token } from "./theme.js";

const charts = new Map();
let queue = null;

/** plotly reads its labels as HTML, and `%{...}` in them as a template. */
export const plain = (text) => String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

export const translucent = (colour, opacity) =>
  colour +
  Math.round(255 * opacity)
    .toString(16)
    .padStart(2, "0");

/** `figure()` returns { traces, layout }. It is called again when the theme changes. */
export function plot(label, height, figure) {
  const element = h(".plot", { style: `height:${height}px`, role: "img", "aria-label": label });
  charts.set(element, figure);
  schedule(element);
  return element;
}

onThemeChange(() => [...charts.keys()].forEach(schedule));

function schedule(element) {
  element.setAttribute("aria-busy", true);
  queue ??= new Promise((painted) => requestAnimationFrame(() => setTimeout(painted, 50))).then(startPlotly);
  queue = queue
    .then(() => new Promise((turn) => setTimeout(turn)))
    .then(() => draw(element))
    .catch(reportError);
}

function startPlotly() {
  document.head.append(h("script", document.getElementById("plotly").textContent));
}

async function draw(element) {
  for (const gone of [...charts.keys()].filter((chart) => !chart.isConnected)) {
    charts.delete(gone);
    Plotly.purge(gone);
  }
  if (!charts.has(element)) return;
  const { traces, layout } = charts.get(element)();
  await Plotly.react(element, traces, themed(layout), { displayModeBar: false, responsive: true, showTips: false });
  element.setAttribute("aria-busy", false);
}

function themed({ xaxis, yaxis, ...layout }) {
  const font = { family: token("sans"), size: 11.5, color: token("muted") };
  const axis = ({ title, ...rest } = {}) => ({
    gridcolor: token("grid"),
    linecolor: token("line"),
    zeroline: false,
    automargin: true,
    fixedrange: true,
    title: { text: title, standoff: 8, font },
    ...rest,
  });
  return {
    font,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 12, t: 8, b: 8 },
    showlegend: false,
    hoverlabel: {
      bgcolor: token("card"),
      bordercolor: token("line"),
      font: { ...font, color: token("text") },
      namelength: -1,
    },
    xaxis: axis({ showgrid: false, showline: true, ...xaxis }),
    yaxis: axis({ rangemode: "tozero", ticklabelstandoff: 6, ...yaxis }),
    ...layout,
  };
}
