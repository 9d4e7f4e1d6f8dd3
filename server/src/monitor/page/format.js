// @ts-check
// Numbers as people read them.

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** @param {number} value */
export function whole(value) {
  return value.toLocaleString("en");
}

/** @param {number} value */
export function short(value) {
  return SHORT.format(Math.round(value * 10) / 10);
}

/** @param {number} value */
export function bytes(value) {
  const power = value < 1024 ? 0 : Math.min(Math.floor(Math.log2(value) / 10), 4);
  const scaled = value / 1024 ** power;
  return `${Number(scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0))} ${BYTE_UNITS[power]}`;
}

/** @param {number} seconds */
export function ago(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))}s ago`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ago`;
  return `${Math.floor(seconds / 86400)}d ago`;
}

/** @param {string | undefined} duration As the server writes it: `443µs`, `1.234ms`. */
export function roundTrip(duration) {
  const [, amount, unit] = /^([\d.]+)(\D+)$/.exec(duration ?? "") ?? [];
  return unit ? `${Number(Number(amount).toPrecision(3))} ${unit}` : "–";
}
