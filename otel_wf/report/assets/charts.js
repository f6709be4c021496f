// What the plotly charts share: the look, units on axes, and a dot for each task.

async function loadPlotly() {
  document.head.append(element("script", {}, await unpackText("plotly")));
}

// Plotly reads tags in its labels.
const plotlyText = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

// The unit in which an axis that reaches this value reads best.
function unitFor(format, top) {
  const units = new Map([
    [formatSize, SIZE_UNITS.map((name, power) => [1024 ** power, ` ${name}`])],
    [formatDuration, [[0.001, " ms"], [1, " s"], [60, " min"], [3600, " h"]]],
    [formatShare, [[0.01, "%"]]],
  ]).get(format) ?? [[1, ""]];
  const [size, suffix] = units.findLast(([each]) => top >= 2 * each) ?? units[0];
  const ticks = { ticksuffix: suffix, ...(suffix === " B" && top < 10 && { dtick: top > 4 ? 2 : 1 }) }; // No part of a byte.
  return { ticks, of: (value) => (value == null ? null : value / size) };
}

function axis(options = {}) {
  const line = colour("line");
  return {
    gridcolor: line, zerolinecolor: line, automargin: true, rangemode: "tozero", exponentformat: "none",
    ticklabelstandoff: 6, ...options,
  };
}

// Round values over several orders of magnitude, each in the unit that suits it.
function logAxis(values, format, unit) {
  const top = highest(values);
  const bottom = values.reduce((least, value) => (value > 0 && value < least ? value : least), top);
  const powers = (base, from, count) => Array.from({ length: count }, (_, index) => base ** (from + index));
  const round = format === formatSize ? powers(2, 0, 56)
    : format === formatDuration ? TICK_STEPS
    : powers(10, -2, 7).flatMap((power) => [power, 2 * power, 5 * power]);
  const near = round.filter((value) => value >= bottom / 2 && value <= top * 2.5);
  const ticks = near.filter((_, index) => index % Math.ceil(near.length / 10) === 0);
  return { type: "log", tickvals: ticks.map(unit.of), ticktext: ticks.map(format === formatDuration ? formatOffset : format) };
}

async function plot(target, traces, layout) {
  if (!target.data) target.replaceChildren();
  const look = {
    width: target.clientWidth,
    margin: { l: 10, r: 24, t: 10, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: colour("sans"), size: 12, color: colour("faint") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), align: "left", font: { family: colour("sans"), color: colour("text") } },
    hovermode: "closest",
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  };
  await Plotly.react(target, traces, { ...look, ...layout }, { displayModeBar: false, showTips: false });
  target.removeAllListeners("plotly_click");
  target.on("plotly_click", ({ points }) => {
    if (points[0].customdata != null) openTask(points[0].customdata);
  });
}

function plotNothing(target, why) {
  Plotly.purge(target);
  target.replaceChildren(element("p", { class: "empty" }, why));
}

// Tasks spread evenly over the range of a value, the lowest and the highest among them.
function sampled(tasks, valueOf, most) {
  if (tasks.length <= most) return tasks;
  const sorted = [...tasks].sort((a, b) => valueOf(a) - valueOf(b));
  return Array.from({ length: most }, (_, n) => sorted[Math.round((n * (sorted.length - 1)) / (most - 1))]);
}

// One trace for each status. A lower bound is a triangle that points to where the truth lies.
function taskDots(run, tasks, { x, y, describe, boundSymbol, size }) {
  const { status, partial, name } = run.tasks;
  return Object.entries({ succeeded: "work", running: "running", failed: "failed" }).flatMap(([wanted, tone]) => {
    const own = tasks.filter((task) => status[task] === wanted);
    if (!own.length) return [];
    return {
      type: "scatter", mode: "markers", name: wanted, hoverinfo: "text", customdata: own, cliponaxis: false,
      x: own.map(x),
      y: own.map(y),
      text: own.map((task) => `<b>${plotlyText(shorten(name[task], 60))}</b> ${wanted}<br>${plotlyText(describe(task))}`),
      marker: {
        color: colour(tone),
        opacity: wanted === "succeeded" && own.length > 60 ? 0.6 : 0.9,
        size: wanted === "succeeded" ? size : size + 2,
        symbol: own.map((task) => (partial[task] && boundSymbol) || "circle"),
      },
    };
  });
}
