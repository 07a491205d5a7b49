// Axes over the image that the service draws, and the gestures on them.

import { el, fill } from "./dom.js";

const CLICK_PIXELS = 3;
const LABEL_PIXELS = 15;
const clamp = (value, low = 0, high = 1) => Math.min(Math.max(value, low), high);
const share = value => `${100 * value}%`;
const warp = (axis, value) => (axis.scale === "log" ? Math.log(value) : value);

// Rounded to what a pixel can tell apart.
function valueAt(axis, at) {
  const { min, max, min_at, max_at } = axis.span;
  if (at >= max_at) return max;
  const warped = warp(axis, min) + (warp(axis, max) - warp(axis, min)) * (at - min_at) / (max_at - min_at);
  const value = axis.scale === "log" ? Math.exp(warped) : warped;
  const digits = 3 + Math.ceil(Math.log10(Math.abs(value) / (max - min) || 1));
  return Number(value.toPrecision(clamp(digits, 3, 15)));
}

function heightOf(axis, value) {
  const { min, max, min_at, max_at } = axis.span;
  const part = (warp(axis, value) - warp(axis, min)) / (warp(axis, max) - warp(axis, min));
  return clamp(min_at + (max_at - min_at) * part) || 0;
}

// A stretch of an axis as a `where` entry. An end that reaches the axis' own end is left open.
function choiceOf(axis, [low, high]) {
  if (axis.scale === "labels") {
    const labels = axis.ticks.filter(tick => tick.at >= low && tick.at <= high).map(tick => tick.label);
    return labels.length ? labels : null;
  }
  const { min_at, max_at } = axis.span;
  const above = Math.min(...axis.slots.map(slot => slot.at).filter(at => at > max_at), 1);
  const choice = {};
  if (low > min_at) choice.min = valueAt(axis, low);
  if (high < (above < 1 ? above - 0.02 : max_at)) choice.max = valueAt(axis, high);
  return Object.keys(choice).length ? choice : null;
}

function stretchOf(axis, choice) {
  if (axis.scale !== "labels") {
    return [choice.min == null ? 0 : heightOf(axis, choice.min), choice.max == null ? 1 : heightOf(axis, choice.max)];
  }
  const wanted = [choice].flat().map(String);
  const heights = axis.ticks.filter(tick => wanted.includes(tick.label)).map(tick => tick.at);
  const reach = Math.min(0.4 / axis.ticks.length, 0.08);
  return [Math.min(...heights, 1) - reach, Math.max(...heights, 0) + reach];
}

// Calls `move` once the pointer has left the spot, and `end` with whether it has.
function drag(start, move, end) {
  const node = start.currentTarget;
  let moved = false;
  node.setPointerCapture(start.pointerId);
  node.onpointermove = event => {
    moved ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > CLICK_PIXELS;
    if (moved) move(event);
  };
  node.onlostpointercapture = () => {
    node.onpointermove = node.onlostpointercapture = null;
    end(moved);
  };
}

export class Parallel {
  // `actions` has brush, move, remove, setLog and tick; each takes the axis' name first.
  constructor(actions) {
    this.actions = actions;
    this.context = el("img.context", { alt: "" });
    this.lines = el("img.lines", { alt: "The cells as lines across the axes" });
    this.axes = el("div");
    this.node = el("div.parallel", {}, this.context, this.lines, this.axes);
    this.bands = new Map();
  }

  setAxes(axes, ticked) {
    const gaps = Math.max(axes.length - 1, 1);
    const margin = ({ ticks }) => `${clamp(7 * Math.max(0, ...ticks.map(tick => tick.label.length)), 56, 130)}px`;
    this.bands.clear();
    this.node.style.setProperty("--left", margin(axes[0]));
    this.node.style.setProperty("--right", margin(axes.at(-1)));
    this.node.style.setProperty("--gap", `${this.node.clientWidth / gaps}px`);
    fill(this.axes, axes.map((axis, place) => {
      const node = el("div.axis", { style: { left: share(place / gaps) } });
      node.dataset.name = axis.name;
      node.classList.toggle("last", place > 0 && place === gaps);
      return fill(node, this.heading(axis, node, place, gaps, ticked.includes(axis.name)),
        this.ticks(axis), this.track(axis), this.footing(axis, axes.length > 1));
    }));
  }

  setBrushes(where) {
    for (const [name, { axis, node }] of this.bands) {
      const stretch = where.has(name) ? stretchOf(axis, where.get(name)) : null;
      if (name !== this.dragged) this.showBand(node, stretch);
    }
  }

  showBand(node, stretch) {
    node.hidden = !stretch;
    node.stretch = stretch;
    if (stretch) Object.assign(node.style, { bottom: share(stretch[0]), top: share(1 - stretch[1]) });
  }

  heading(axis, node, place, gaps, ticked) {
    const { name } = axis;
    const onpointerdown = start => {
      let shift = 0;
      const follow = event => (node.style.translate = `${(shift = event.clientX - start.clientX)}px`);
      drag(start, follow, moved => {
        node.style.translate = "";
        if (moved) this.actions.move(name, clamp(Math.round(place + gaps * shift / this.node.clientWidth), 0, gaps));
      });
    };
    const onkeydown = ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) this.actions.move(name, clamp(place + step, 0, gaps));
    };
    const onchange = ({ target }) => this.actions.tick(name, target.checked);
    return el("header", {},
      el("input", { type: "checkbox", checked: ticked, onchange, title: "Score as a marker", ariaLabel: `Score ${name}` }),
      el("span.name", { tabIndex: 0, title: `${name}: drag to reorder`, onpointerdown, onkeydown }, name));
  }

  ticks(axis) {
    const stride = Math.ceil(axis.ticks.length * LABEL_PIXELS / this.node.clientHeight);
    return [...axis.ticks.filter((_, place) => place % stride === 0), ...axis.slots].map(({ at, label }) =>
      el("span.tick", { style: { bottom: share(at) } }, label));
  }

  track(axis) {
    const band = el("div.band", { hidden: true });
    this.bands.set(axis.name, { axis, node: band });
    const onpointerdown = start => {
      const box = this.node.getBoundingClientRect();
      const at = event => clamp((box.bottom - event.clientY) / box.height);
      const held = start.target === band && band.stretch;
      const follow = event => {
        const shift = held && clamp(at(event) - at(start), -held[0], 1 - held[1]);
        const stretch = held ? held.map(end => end + shift) : [at(start), at(event)].sort((a, b) => a - b);
        this.dragged = axis.name;
        this.showBand(band, stretch);
        this.actions.brush(axis.name, choiceOf(axis, stretch));
      };
      drag(start, follow, moved => {
        this.dragged = null;
        this.actions.brush(axis.name, moved ? choiceOf(axis, band.stretch) : null);
      });
    };
    return el("div.track", { onpointerdown }, band);
  }

  footing({ name, scale, can_log }, removable) {
    const isLog = scale === "log";
    return el("footer", {},
      can_log && el("button.quiet", {
        ariaLabel: `Log scale for ${name}`, ariaPressed: String(isLog), onclick: () => this.actions.setLog(name, !isLog),
      }, "log"),
      removable && el("button.quiet", { ariaLabel: `Remove ${name}`, title: "Remove this axis", onclick: () => this.actions.remove(name) }, "×"));
  }
}
