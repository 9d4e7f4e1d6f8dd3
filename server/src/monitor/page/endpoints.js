// @ts-check
// Reads the node's JSON endpoints. The types list only the fields that the page uses.

/** @typedef {{ in_msgs: number, out_msgs: number, in_bytes: number, out_bytes: number }} Traffic */

/**
 * @typedef {Traffic & {
 *   server_id: string, server_name: string, midge_version: string, now: string, uptime: string,
 *   cluster: { name?: string }, connections: number, subscriptions: number, mem: number,
 *   cpu: number, slow_consumers: number, total_pending: number, max_pending: number,
 * }} Varz
 */

/**
 * @typedef {Traffic & {
 *   rid: number, remote_id: string, remote_name: string, is_silent: boolean, rtt?: string,
 *   pending_size: number,
 * }} Route
 */

/**
 * @typedef {Traffic & {
 *   cid: number, ip: string, port: number, name?: string, subscriptions: number,
 *   pending_bytes: number, stop?: string, reason?: string,
 * }} Connection
 */

/**
 * What the node said at one moment. `time` is by its clock, in seconds.
 * @typedef {{
 *   time: number, isAccepting: boolean, varz: Varz, routes: Route[],
 *   active: Map<number, Connection>, backedUp: Connection[], closed: Connection[],
 * }} Sample
 */

const TIMEOUT_MS = 4000;

/** The number of rows in a table of connections. */
export const ROWS = 6;

/** The node has no rates, so the busiest connections are sought at the top of these sort orders. */
const ACTIVITY_ORDERS = ["msgs_from", "msgs_to", "last"];
const CANDIDATES = 100;

/** @param {string} path */
async function getJson(path) {
  const reply = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  return reply.json();
}

/**
 * @param {string} query
 * @returns {Promise<Connection[]>}
 */
async function connections(query) {
  return (await getJson(`connz?${query}`)).connections;
}

/** @param {string} date */
export function seconds(date) {
  return Date.parse(date) / 1000;
}

/** @returns {Promise<Sample>} */
export async function takeSample() {
  const [varz, health, routez, backedUp, closed, ...lists] = await Promise.all([
    getJson("varz"),
    getJson("healthz"),
    getJson("routez"),
    connections(`sort=pending&limit=${ROWS}`),
    connections(`state=closed&sort=stop&limit=${ROWS}`),
    ...ACTIVITY_ORDERS.map((order) => connections(`sort=${order}&limit=${CANDIDATES}`)),
  ]);
  return {
    time: seconds(varz.now),
    isAccepting: health.status === "ok",
    varz,
    routes: routez.routes,
    active: new Map(lists.flat().map((connection) => [connection.cid, connection])),
    backedUp: backedUp.filter((connection) => connection.pending_bytes > 0),
    closed,
  };
}

/**
 * Traffic per second between two readings, or nothing without an earlier one.
 * @param {Traffic} now
 * @param {Traffic | undefined} before
 * @param {number} span In seconds.
 * @returns {Traffic | undefined}
 */
export function rates(now, before, span) {
  if (!before || span <= 0) return undefined;
  const rate = (/** @type {keyof Traffic} */ key) => (now[key] - before[key]) / span;
  return {
    in_msgs: rate("in_msgs"),
    out_msgs: rate("out_msgs"),
    in_bytes: rate("in_bytes"),
    out_bytes: rate("out_bytes"),
  };
}
