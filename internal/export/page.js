// @ts-check
// Draws the charts on one time axis. All charts show the same range of steps, downsampled to fit their width.
"use strict";

/**
 * @typedef {{name: string, aggregate?: "min" | "max", values: (number | null)[]}} Line
 * @typedef {{title: string, unit: string, note?: string, stacked?: boolean, lines: Line[]}} Chart
 */

/** @type {(id: string) => HTMLElement} */
const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {{begin: number, step: number, stepCount: number, charts: Chart[], incomplete: number[][]}} */
const { begin, step, stepCount, charts, incomplete } = JSON.parse(getElement("data").textContent ?? "");

/** @type {(stepIndex: number) => number} Returns the start time, in seconds, of the step at stepIndex. */
const getStepTime = (stepIndex) => begin + stepIndex * step;

const palette = ["#3f88dd", "#ee8a42", "#48b283", "#a463d6", "#d9486b", "#1fa8b8", "#b39a1e", "#8793a5"];
// The index of a direction is its index in palette, so that it has the same color in every chart.
const directions = ["HtoD", "DtoH", "DtoD", "HtoH", "unknown", "FtoD", "DtoF"];
/** @type {Map<string, string>} The states of GPUs and of threads. A thread's state has the color of its usual cause. */
const stateColors = new Map([
  ["kernel", "#48b283"], ["collective", "#a463d6"], ["copy", "#3f88dd"], ["state unknown", "#c3c9d3"], ["idle", "#eba3b2"],
  ["wait", "#48b283"], ["copy call", "#3f88dd"], ["runtime call", "#a463d6"], ["running", "#ee8a42"], ["off-CPU", "#8793a5"],
]);
const pixelsPerPoint = 4;

/** @type {(property: string) => () => string} */
const createStyleGetter = (property) => () => getComputedStyle(document.body).getPropertyValue(property);

/** @type {(value: number, unit: string) => string} */
function formatValue(value, unit) {
  const power = unit.endsWith("/s") && value >= 1000 ? Math.min(Math.floor(Math.log10(value) / 3), 4) : 0;
  const number = Number((value / 1000 ** power).toPrecision(unit === "MHz" ? 4 : 3));
  return `${number} ${["", "k", "M", "G", "T"][power]}${unit}`.trim();
}

/** @type {(time: number, precision: number) => string} */
const formatSeconds = (time, precision) => `${Number(time.toFixed(Math.max(0, Math.ceil(-Math.log10(precision)) + 1)))} s`;

/** @type {(line: Line, from: number, to: number) => number | null} */
function aggregateSteps(line, from, to) {
  const knownValues = line.values.slice(from, to).filter((value) => value !== null);
  if (knownValues.length === 0) return null;
  return line.aggregate ? Math[line.aggregate](...knownValues) : knownValues.reduce((a, b) => a + b) / knownValues.length;
}

/**
 * Returns the cumulative values of lines: each visible line plus all later visible lines, which are painted over it.
 * @type {(lines: (number | null)[][], plot: uPlot) => number[][]}
 */
const stackLines = (lines, plot) =>
  lines.map((values, i) =>
    values.map((_, pointIndex) => lines.reduce((sum, line, j) => sum + (j >= i && plot.series[j + 1].show ? (line[pointIndex] ?? 0) : 0), 0)),
  );

let visibleRange = { from: 0, to: stepCount };
/** @type {Map<Chart, (number | null)[][]>} The points of each chart's lines, before stacking. */
const points = new Map();
const redrawCharts = () => showRange(visibleRange.from, visibleRange.to);

/** @type {(from: number, to: number) => void} */
function showRange(from, to) {
  visibleRange = { from, to };
  const width = getElement("timeline").clientWidth;
  const stride = Math.ceil(((to - from) * pixelsPerPoint) / Math.max(width, 100));
  const starts = Array.from({ length: Math.ceil((to - from) / stride) }, (_, i) => from + i * stride);
  plots.forEach((plot, i) => {
    const chart = charts[i];
    const lines = chart.lines.map((line) => starts.map((start) => aggregateSteps(line, start, Math.min(start + stride, to))));
    for (const values of lines) values.push(values[values.length - 1]); // an extra point ends the last step
    points.set(chart, lines);
    plot.setSize({ width, height: plot.height });
    plot.setData([[...starts, to].map(getStepTime), ...(chart.stacked ? stackLines(lines, plot) : lines)]);
  });
  getElement("range").textContent =
    `${formatSeconds(getStepTime(from), step * stride)} to ${formatSeconds(getStepTime(to), step * stride)}, ` +
    `as means over ${Number((step * stride * 1000).toPrecision(3))} ms.`;
  getElement("reset").toggleAttribute("disabled", to - from === stepCount);
}

/** @type {(plot: uPlot) => void} */
function zoomToSelection(plot) {
  const { left, width } = plot.select;
  if (width === 0) return;
  const [low, high] = [left, left + width].map((x) => (plot.posToVal(x, "x") - begin) / step);
  const from = Math.min(Math.max(Math.floor(low), 0), stepCount - 1);
  const to = Math.min(Math.max(Math.ceil(high), from + 1), stepCount);
  for (const other of plots) other.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
  showRange(from, to);
}

/** @type {(plot: uPlot) => void} Shades the intervals in which calls may be missing. */
function shadeIncomplete(plot) {
  const { ctx, bbox } = plot;
  const [low, high] = [visibleRange.from, visibleRange.to].map(getStepTime);
  ctx.save();
  ctx.beginPath();
  for (const [from, to] of incomplete.filter(([from, to]) => from <= high && to >= low)) {
    const [left, right] = [Math.max(from, low), Math.min(to, high)].map((time) => plot.valToPos(time, "x", true));
    ctx.rect(left, bbox.top, Math.max(right - left, 2), bbox.height);
  }
  ctx.globalAlpha = 0.2;
  ctx.fillStyle = createStyleGetter("--accent")();
  ctx.fill();
  ctx.restore();
}

/** @type {(chart: Chart) => uPlot} */
function createPlot(chart) {
  const figure = getElement("timeline").appendChild(document.createElement("figure"));
  const caption = figure.appendChild(document.createElement("figcaption"));
  caption.appendChild(document.createElement("h3")).textContent = chart.title;
  caption.appendChild(document.createElement("p")).textContent = chart.note ?? "";

  /** @type {(lineIndex: number) => string} */
  const getLineColor = (lineIndex) => {
    const directionIndex = directions.indexOf(chart.lines[lineIndex]?.name);
    return (chart.unit === "%" && stateColors.get(chart.lines[lineIndex]?.name)) || palette[directionIndex >= 0 ? directionIndex : lineIndex];
  };
  const axis = {
    stroke: createStyleGetter("--muted"),
    grid: { stroke: createStyleGetter("--grid"), width: 1 },
    ticks: { show: false },
    font: "11px system-ui",
  };
  /** @type {uPlot.Options} */
  const options = {
    width: figure.clientWidth,
    height: chart === charts[0] ? 150 : 104,
    padding: [8, 24, 0, 0],
    legend: {
      mount: (_, legend) => void caption.appendChild(legend),
      markers: { width: 0, fill: (_, i) => getLineColor(i - 1) },
    },
    cursor: {
      y: false,
      points: { show: false },
      drag: { setScale: false, dist: 4 },
      // All charts synchronize their cursors, but only the chart under the pointer handles a drag.
      sync: { key: "time", filters: { pub: (type) => type === "mousemove" } },
      bind: { dblclick: () => () => (showRange(0, stepCount), null) },
      // A value applies from its point to the next one.
      dataIdx: (plot, _, nearest, time) => (plot.data[0][nearest] > time ? Math.max(nearest - 1, 0) : nearest),
    },
    hooks: { setSelect: [zoomToSelection], setSeries: [redrawCharts], drawClear: [shadeIncomplete] },
    scales: {
      x: { time: false, range: (_, low, high) => [low, high] },
      y: { range: (_, __, high) => (chart.unit === "%" ? [0, 100] : uPlot.rangeNum(0, high || 1, 0.1, true)) },
    },
    axes: [
      { ...axis, size: 22, gap: 4, space: 90, values: (_, times, __, ___, gap) => times.map((time) => formatSeconds(time, gap)) },
      { ...axis, size: 72, space: 24, values: (_, values) => values.map((value) => formatValue(value, chart.unit)) },
    ],
    series: [
      { value: (_, time) => (time === null ? "" : formatSeconds(time, step)) },
      ...chart.lines.map((line, i) => ({
        label: line.name,
        stroke: getLineColor(i),
        fill: chart.stacked ? getLineColor(i) : undefined,
        width: chart.stacked ? 0 : 1.5,
        paths: uPlot.paths.stepped?.({ align: 1 }),
        points: { show: false },
        /** @type {uPlot.Series.Value} */
        value: (_, __, ___, pointIndex) => {
          const value = pointIndex === null ? null : (points.get(chart)?.[i][pointIndex] ?? null);
          return value === null ? "" : formatValue(value, chart.unit);
        },
      })),
    ],
  };
  return new uPlot(options, [[], ...chart.lines.map(() => [])], figure);
}

const plots = charts.map(createPlot);
showRange(0, stepCount);
getElement("reset").addEventListener("click", () => showRange(0, stepCount));
addEventListener("resize", redrawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawCharts);
