// @ts-check
// The status page: samples the node each second, while the page is visible, and shows the result.

import { Chart, binaryCeiling, decimalCeiling } from "./chart.js";
import { ClusterView } from "./cluster.js";
import { fillTable, find, setText } from "./dom.js";
import { ROWS, rates, seconds, takeSample } from "./endpoints.js";
import { ago, bytes, short, whole } from "./format.js";

/** @import { Connection, Sample, Varz } from "./endpoints.js" */

const INTERVAL_MS = 1000;

/** Any other reason for a disconnect is shown as a fault. */
const ORDINARY_REASONS = ["Client Closed", "Server Shutdown", "Account Changed"];

const cluster = new ClusterView();
const messages = new Chart("#messages", short, decimalCeiling);
const volume = new Chart("#bytes", bytes, binaryCeiling);

/**
 * @param {string} state
 * @param {string} words
 */
function showHealth(state, words) {
  const badge = find("#health");
  badge.setAttribute("data-state", state);
  setText(badge, words);
}

/** @param {Sample} sample */
function judgeHealth({ isAccepting }) {
  const troubled = cluster.peers.filter((peer) => peer.state !== "healthy").length;
  if (!isAccepting) showHealth("leaving", "Lame duck");
  else if (troubled > 0)
    showHealth("degraded", `${troubled} ${troubled > 1 ? "routes" : "route"} in trouble`);
  else showHealth("healthy", "Healthy");
}

/** @param {Varz} varz */
function showFigures(varz) {
  const facts = [`midge ${varz.midge_version}`, `up ${varz.uptime}`];
  if (varz.cluster.name) facts.unshift(`cluster ${varz.cluster.name}`);
  document.title = `${varz.server_name} · midge`;
  const texts = {
    "server-name": varz.server_name,
    "server-facts": facts.join(" · "),
    connections: whole(varz.connections),
    subscriptions: whole(varz.subscriptions),
    backlog: bytes(varz.total_pending),
    "slow-consumers": whole(varz.slow_consumers),
    memory: bytes(varz.mem),
    cpu: `${varz.cpu.toFixed(1)}%`,
  };
  for (const [id, text] of Object.entries(texts)) setText(find(`#${id}`), text);
  find("#slow-consumers").setAttribute("data-state", varz.slow_consumers > 0 ? "fault" : "healthy");
}

/**
 * @param {Connection} connection
 * @param {string[]} cells The cells after the name.
 */
function row({ cid, name }, cells, state = "healthy") {
  return { cells: [name || `client ${cid}`, ...cells], data: { cid: String(cid), state } };
}

/** @param {Connection} connection */
function address({ ip, port }) {
  return ip.includes(":") ? `[${ip}]:${port}` : `${ip}:${port}`;
}

/**
 * @param {Sample} sample
 * @param {Sample} before
 */
function showRates({ time, varz, active }, before) {
  const span = time - before.time;
  const total = rates(varz, before.varz, span);
  if (!total) return;
  messages.add({ time, in: total.in_msgs, out: total.out_msgs });
  volume.add({ time, in: total.in_bytes, out: total.out_bytes });

  const busy = [...active.values()].flatMap((connection) => {
    const rate = rates(connection, before.active.get(connection.cid), span);
    const load = rate ? rate.in_msgs + rate.out_msgs : 0;
    return rate && load > 0 ? [{ connection, rate, load }] : [];
  });
  busy.sort((a, b) => b.load - a.load);
  const rows = busy
    .slice(0, ROWS)
    .map(({ connection, rate }) =>
      row(connection, [
        address(connection),
        whole(connection.subscriptions),
        short(rate.in_msgs),
        short(rate.out_msgs),
        bytes(rate.in_bytes + rate.out_bytes),
      ]),
    );
  fillTable("#busiest", rows);
}

/** @param {Sample} sample */
function showTrouble({ time, varz, backedUp, closed }) {
  const backlogs = backedUp.map((connection) => {
    const share = Math.round((100 * connection.pending_bytes) / varz.max_pending);
    return row(
      connection,
      [address(connection), bytes(connection.pending_bytes), `${share}%`],
      "behind",
    );
  });
  fillTable("#backed-up", backlogs);

  const disconnects = closed.map((connection) => {
    const { reason = "", stop = varz.now } = connection;
    const state = ORDINARY_REASONS.includes(reason) ? "ordinary" : "fault";
    return row(connection, [reason, ago(time - seconds(stop))], state);
  });
  fillTable("#disconnects", disconnects);
}

/** @type {Sample | undefined} */
let previous;

async function refresh() {
  const sample = await takeSample().catch(() => undefined);
  if (!sample) return showHealth("unreachable", "Unreachable");
  // A node that restarted counts from zero again, so nothing that the page remembers applies.
  if (previous && previous.varz.server_id !== sample.varz.server_id) return location.reload();
  cluster.update(sample);
  judgeHealth(sample);
  showFigures(sample.varz);
  showTrouble(sample);
  if (previous) showRates(sample, previous);
  previous = sample;
}

async function poll() {
  try {
    if (!document.hidden || !previous) await refresh();
  } finally {
    setTimeout(poll, INTERVAL_MS);
  }
}

poll();
