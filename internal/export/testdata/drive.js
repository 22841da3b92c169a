// @ts-check
// When appended to a page, simulates user input and writes the observed text into the element "observed".
"use strict";
(async () => {
  /** @type {(selector: string) => string[]} */
  const getTexts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent ?? "");
  const waitForRender = () => new Promise((resolve) => setTimeout(resolve, 50));
  await waitForRender();
  const chart = /** @type {Element} */ (document.querySelector(".u-over"));

  /** @type {(type: string, time: number) => Promise<unknown>} */
  const dispatchMouseEvent = (type, time) => {
    const box = chart.getBoundingClientRect();
    const clientX = box.left + plots[0].valToPos(time, "x");
    chart.dispatchEvent(new MouseEvent(type, { clientX, clientY: box.top + 20, movementX: 1, bubbles: true }));
    return waitForRender();
  };
  const getRanges = () => [...new Set(plots.map(({ scales: { x } }) => `${x.min?.toFixed(2)} to ${x.max?.toFixed(2)}`))];

  /** @type {Record<string, string[]>} */
  const observed = { title: getTexts("h1"), totals: getTexts("#totals > div"), charts: getTexts("h3"), notes: getTexts("figure p"), images: getTexts("img") };
  await dispatchMouseEvent("mouseenter", 0.0395);
  await dispatchMouseEvent("mousemove", 0.0395);
  observed.legend = getTexts(".u-series:not(:first-child)");
  await dispatchMouseEvent("mousedown", 0.04);
  await dispatchMouseEvent("mousemove", 0.06);
  await dispatchMouseEvent("mouseup", 0.06);
  observed.zoomed = getRanges();
  document.getElementById("reset")?.click();
  await waitForRender();
  observed.reset = getRanges();
  document.body.replaceChildren(Object.assign(document.createElement("pre"), { id: "observed", textContent: JSON.stringify(observed) }));
})();
