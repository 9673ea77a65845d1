// Shows every series' value at one point, across the panels of a figure. The
// figure's range input holds the point's index, and provides keyboard access.

/**
 * The selected time of each figure, which outlasts a refresh that shifts the points.
 * @type {WeakMap<HTMLElement, string>}
 */
const selectedTimes = new WeakMap();

/**
 * @param {HTMLElement} element
 * @returns {string[]} the element's text for each point
 */
function readPoints(element) {
  return element.dataset.points?.split("|") ?? [];
}

/**
 * @param {HTMLElement} figure
 * @param {(times: string[]) => number} findIndex returns -1 to select no point, which shows the last
 * @returns {void}
 */
function selectPoint(figure, findIndex) {
  const slider = figure.querySelector("input");
  if (!slider) return;
  const times = readPoints(slider);
  const index = findIndex(times);
  const time = times.at(index) ?? "";
  if (index < 0) {
    selectedTimes.delete(figure);
    figure.removeAttribute("style");
  } else {
    selectedTimes.set(figure, time);
    const percent = (100 * (index + 0.5)) / times.length;
    figure.style.setProperty("--cursor", `${percent}%`);
  }
  for (const label of figure.querySelectorAll("time")) label.textContent = time;
  const descriptions = [time];
  for (const span of figure.querySelectorAll("span")) {
    if (!span.matches(".readout")) continue;
    span.textContent = readPoints(span).at(index) ?? "";
    descriptions.push(span.parentElement?.textContent ?? "");
  }
  slider.valueAsNumber = index < 0 ? times.length - 1 : index;
  slider.ariaValueText = descriptions.join(", ");
}

/**
 * @param {Event} event
 * @returns {HTMLElement | null} the figure that contains the event's target
 */
function findFigure({ target }) {
  return target instanceof Element ? target.closest("figure") : null;
}

/**
 * @param {PointerEvent} event
 * @returns {void}
 */
function selectPointAtPointer(event) {
  const figure = findFigure(event);
  const bounds = figure?.querySelector(".plot")?.getBoundingClientRect();
  if (!figure || !bounds) return;
  const share = Math.max((event.clientX - bounds.left) / bounds.width, 0);
  selectPoint(figure, ({ length }) =>
    Math.min(Math.floor(share * length), length - 1),
  );
}

/**
 * @param {Event} event
 * @returns {void}
 */
function clearSelectedPoint(event) {
  const figure = findFigure(event);
  if (figure) selectPoint(figure, () => -1);
}

document.addEventListener("pointerdown", selectPointAtPointer);
document.addEventListener("pointermove", selectPointAtPointer);
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  const figure = target.closest(".plot")?.closest("figure");
  figure?.querySelector("input")?.focus({ preventScroll: true });
});
document.addEventListener("input", (event) => {
  const figure = findFigure(event);
  const index = figure?.querySelector("input")?.valueAsNumber ?? -1;
  if (figure) selectPoint(figure, () => index);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") clearSelectedPoint(event);
});
// A point that was tapped or clicked stays selected until its figure loses the focus.
document.addEventListener("focusout", (event) => {
  if (!findFigure(event)?.matches(":hover")) clearSelectedPoint(event);
});
document.addEventListener("pointerout", (event) => {
  const figure = findFigure(event);
  const next = event.relatedTarget instanceof Node ? event.relatedTarget : null;
  if (figure?.contains(next) || figure?.matches(":focus-within")) return;
  if (event.pointerType === "mouse") clearSelectedPoint(event);
});
document.addEventListener("refreshed", () => {
  for (const figure of document.querySelectorAll("figure")) {
    selectPoint(figure, (times) =>
      times.indexOf(selectedTimes.get(figure) ?? ""),
    );
  }
});
