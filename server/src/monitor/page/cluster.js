// @ts-check
// The node's peers, as a drawing and as a table. The node forgets a peer as soon as its route is
// gone, so it is this page that remembers the lost ones.

import { fillTable, find, svg } from "./dom.js";
import { rates } from "./endpoints.js";
import { bytes, roundTrip, short } from "./format.js";

/** @import { Route, Sample, Traffic } from "./endpoints.js" */
/** @typedef {"healthy" | "behind" | "silent" | "lost"} State */
/** @typedef {{ route: Route, state: State, seen: number, rates?: Traffic }} Peer */
/** @typedef {{ x: number, y: number, isUpper: boolean }} Place */

const REMEMBER_SECONDS = 300;

/** A route is behind once its backlog is this share of `max_pending`. */
const BEHIND = 0.1;

/** With more peers than this, the drawing leaves their round trips to the table. */
const MAX_TAGGED = 6;

const MAX_LABEL = 14;
const WORDS = { healthy: "Up", behind: "Behind", silent: "Silent", lost: "Lost" };

export class ClusterView {
  /** @type {Peer[]} */
  peers = [];
  #name = "";

  constructor() {
    new ResizeObserver(() => this.#draw()).observe(find(".cluster"));
  }

  /** @param {Sample} sample */
  update({ time, varz, routes }) {
    const live = routes.map((route) => {
      const before = this.peers.find(
        (peer) => peer.route.rid === route.rid && peer.route.remote_id === route.remote_id,
      );
      const traffic = before && rates(route, before.route, time - before.seen);
      return { route, state: judge(route, varz.max_pending), seen: time, rates: traffic };
    });
    // A peer that restarts has a new id, but keeps its name.
    const names = new Set(routes.map((route) => route.remote_name));
    const lost = this.peers
      .filter(({ route, seen }) => !names.has(route.remote_name) && time - seen < REMEMBER_SECONDS)
      .map(({ route, seen }) => /** @type {Peer} */ ({ route, state: "lost", seen }));
    this.peers = [...live, ...lost];
    this.peers.sort((a, b) =>
      a.route.remote_name.localeCompare(b.route.remote_name, "en", { numeric: true }),
    );
    this.#name = varz.server_name;
    fillTable("#routes", this.peers.map(row));
    this.#draw();
  }

  /** All nodes stand on an ellipse, this one at the top. */
  #draw() {
    const [canvas, count] = [find("#mesh"), this.peers.length + 1];
    const angles = Array.from({ length: count }, (_, index) => (2 * Math.PI * index) / count);
    const depth = 1 - Math.min(...angles.map(Math.cos));
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const [self, ...places] = angles.map((angle) => ({
      x: width / 2 - Math.sin(angle) * Math.min(width / 2 - 56, height * 0.8),
      y: depth === 0 ? height / 2 : 44 + ((1 - Math.cos(angle)) / depth) * (height - 96),
      isUpper: Math.cos(angle) > 0.1,
    }));
    const peers = this.peers.map(({ route, state }, index) => {
      const place = places[index];
      const words = state === "lost" || state === "silent" ? WORDS[state] : roundTrip(route.rtt);
      return svg(
        "g",
        { "data-peer": route.remote_name, "data-state": state },
        svg("line", { x1: self.x, y1: self.y, x2: place.x, y2: place.y }),
        ...(places.length <= MAX_TAGGED ? tag(self, place, words) : []),
        ...node(place, route.remote_name),
      );
    });
    canvas.replaceChildren(...peers, svg("g", { "data-state": "self" }, ...node(self, this.#name)));
  }
}

/**
 * @param {Route} route
 * @param {number} maxPending
 * @returns {State}
 */
function judge(route, maxPending) {
  if (route.is_silent) return "silent";
  return route.pending_size > maxPending * BEHIND ? "behind" : "healthy";
}

/** @param {Peer} peer */
function row({ route, state, rates }) {
  const [received, sent] = [rates?.in_msgs, rates?.out_msgs].map((rate) =>
    rate === undefined ? "–" : short(rate),
  );
  const [rtt, backlog] =
    state === "lost" ? ["–", "–"] : [roundTrip(route.rtt), bytes(route.pending_size)];
  return {
    cells: [route.remote_name, WORDS[state], rtt, received, sent, backlog],
    data: { peer: route.remote_name, state },
  };
}

/**
 * @param {Place} place
 * @param {string} name
 */
function node({ x, y, isUpper }, name) {
  const letters = [...name];
  const label = letters.length > MAX_LABEL ? `${letters.slice(0, MAX_LABEL - 1).join("")}…` : name;
  return [
    svg("title", {}, name),
    svg("circle", { class: "halo", cx: x, cy: y, r: 19 }),
    svg("circle", { class: "core", cx: x, cy: y, r: 9 }),
    svg("text", { class: "label", x, y: y + (isUpper ? -31 : 32) }, label),
  ];
}

/**
 * A label on the line between two nodes.
 * @param {Place} from
 * @param {Place} to
 * @param {string} words
 */
function tag(from, to, words) {
  const [x, y] = [from.x + (to.x - from.x) * 0.56, from.y + (to.y - from.y) * 0.56];
  return [
    svg("rect", { x: x - 31, y: y - 11, width: 62, height: 22, rx: 11 }),
    svg("text", { x, y }, words),
  ];
}
