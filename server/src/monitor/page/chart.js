// @ts-check
// A line chart of two rates, in and out, over the last minute.

import { find, setText, svg } from "./dom.js";

/** @typedef {{ time: number, in: number, out: number }} Point */

const SPAN_SECONDS = 60;
const MARGIN = { top: 8, right: 2, bottom: 20, left: 60 };

export class Chart {
  /** @type {Point[]} */
  #points = [];
  #selector;
  #format;
  #ceiling;

  /**
   * @param {string} selector The card that holds the legend and the drawing.
   * @param {(value: number) => string} format
   * @param {(peak: number) => number} ceiling Gives a round number for the top of the axis.
   */
  constructor(selector, format, ceiling) {
    this.#selector = selector;
    this.#format = format;
    this.#ceiling = ceiling;
    new ResizeObserver(() => this.#draw()).observe(find(selector));
  }

  /** @param {Point} point */
  add(point) {
    const recent = this.#points.filter(
      ({ time }) => time >= point.time - SPAN_SECONDS && time < point.time,
    );
    this.#points = [...recent, point];
    setText(find(`${this.#selector} .legend .in b`), this.#format(point.in));
    setText(find(`${this.#selector} .legend .out b`), this.#format(point.out));
    this.#draw();
  }

  #draw() {
    const [points, canvas] = [this.#points, find(`${this.#selector} svg`)];
    const [right, bottom] = [
      canvas.clientWidth - MARGIN.right,
      canvas.clientHeight - MARGIN.bottom,
    ];
    const top = this.#ceiling(Math.max(2, ...points.flatMap((point) => [point.in, point.out])));
    const now = points.at(-1)?.time ?? 0;
    const x = (/** @type {number} */ time) =>
      right - ((now - time) / SPAN_SECONDS) * (right - MARGIN.left);
    const y = (/** @type {number} */ value) => bottom - (value / top) * (bottom - MARGIN.top);

    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
      svg(
        "text",
        { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" },
        this.#format(value),
      ),
    ]);
    const times = [
      svg("text", { x: MARGIN.left, y: bottom + 16 }, "1 min ago"),
      svg("text", { x: right, y: bottom + 16, "text-anchor": "end" }, "now"),
    ];
    const series = /** @type {const} */ (["out", "in"]).map((side) => {
      const trace = points.map((point) => `${x(point.time)},${y(point[side])}`).join(" ");
      const area = `${x(points[0]?.time ?? now)},${bottom} ${trace} ${right},${bottom}`;
      return svg(
        "g",
        { class: side },
        svg("polygon", { class: "area", points: area }),
        svg("polyline", { class: "trace", points: trace }),
      );
    });
    canvas.replaceChildren(...grid, ...times, ...series);
  }
}

/**
 * The next of 2, 4, 6, 8 and 10 times a power of ten, whose half is round too.
 * @param {number} peak
 */
export function decimalCeiling(peak) {
  const step = 2 * 10 ** Math.floor(Math.log10(peak));
  return Math.ceil(peak / step) * step;
}

/**
 * A round top for an axis in KiB, MiB or GiB.
 * @param {number} peak
 */
export function binaryCeiling(peak) {
  const unit = 1024 ** Math.floor(Math.log2(peak) / 10);
  return Math.min(decimalCeiling(peak / unit), 1024) * unit;
}
