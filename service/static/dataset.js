// A dataset's view. All of its state is in the address.

import { analyses } from "./analyses.js";
import { familyNames, get } from "./api.js";
import { count, el, field, fill, notify, percent, reporting, select, table } from "./dom.js";
import { succeeded } from "./job.js";
import { datasetTitle, markCurrent } from "./library.js";
import { Parallel } from "./parallel.js";
import { densityRecipe } from "./recipes.js";

const LAYOUT = ["axis", "log", "linear", "colour"];
const SETTLE_MS = 150;

export async function showDataset(main, id, query, signal) {
  let dataset = await get(`datasets/${id}`, signal);
  if (dataset.n_rows === null) {
    await succeeded(fill(main, el("div.page")).firstChild, dataset.job, signal);
    dataset = await get(`datasets/${id}`, signal);
  }
  await new View(dataset, query, signal, await familyNames(signal)).show(main);
}

class View {
  constructor(dataset, query, signal, families) {
    Object.assign(this, { dataset, query, signal, families });
    this.where = new Map(Object.entries(JSON.parse(query.get("where") ?? "{}")));
    this.names = dataset.columns.map(column => column.name);
    this.parts = Object.fromEntries(["tools", "brushes", "classes", "recipe"].map(name => [name, el(`div.${name}`)]));
    const others = (key, name) => query.getAll(key).filter(each => each !== name);
    const toggled = (key, name, on) => (on ? [...others(key, name), name] : others(key, name));
    this.plot = new Parallel({
      brush: (name, choice) => this.brush(name, choice),
      move: async (name, place) => {
        await this.change({ axis: others("axis", name).toSpliced(place, 0, name) });
        this.plot.node.querySelectorAll(".name")[place]?.focus();
      },
      remove: name => {
        this.where.delete(name);
        this.change({ axis: others("axis", name), tick: others("tick", name) });
      },
      setLog: (name, on) => this.change({ log: toggled("log", name, on), linear: toggled("linear", name, !on) }),
      tick: (name, on) => this.set({ tick: toggled("tick", name, on) }),
    });
  }

  async show(main) {
    const { dataset, parts, plot } = this;
    const side = el("aside");
    fill(main, el("section.cells", {},
      el("header", {}, el("h1", {}, datasetTitle(dataset)),
        dataset.job && el("a", { href: `#/jobs/${dataset.job}` }, "Its job and plots"), parts.tools),
      el("div.stage", {}, plot.node), parts.brushes, parts.classes, parts.recipe), side);
    await this.layOut();
    fill(side, analyses(this));
    markCurrent();
    let timer;
    addEventListener("resize", () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.change({}), SETTLE_MS);
    }, { signal: this.signal });
  }

  get brushes() {
    return this.where.size ? Object.fromEntries(this.where) : undefined;
  }

  set(changes) {
    if (this.signal.aborted) return;
    for (const [key, values] of Object.entries({ ...changes, where: JSON.stringify(this.brushes) ?? [] })) {
      this.query.delete(key);
      for (const value of [values].flat()) this.query.append(key, value);
    }
    history.replaceState(null, "", `#/datasets/${this.dataset.id}?${this.query}`);
    this.onchange?.();
  }

  // A change that the service refuses is taken back.
  change = reporting(async changes => {
    const before = Object.fromEntries(Object.keys(changes).map(key => [key, this.query.getAll(key)]));
    notify("");
    this.set(changes);
    try {
      await this.layOut();
    } catch (error) {
      this.set(before);
      throw error;
    }
  });

  request(brushes) {
    const { clientWidth, clientHeight } = this.plot.node;
    const sharpness = Math.min(devicePixelRatio, 1.5);
    const query = new URLSearchParams([...this.query].filter(([key]) => LAYOUT.includes(key)));
    if (brushes) query.set("where", JSON.stringify(brushes));
    query.set("width", Math.min(Math.max(Math.round(clientWidth * sharpness), 200), 3000));
    query.set("height", Math.min(Math.max(Math.round(clientHeight * sharpness), 100), 1000));
    return `datasets/${this.dataset.id}/density?${query}`;
  }

  async layOut() {
    const turn = (this.turn = {});
    const whole = await get(this.request(), this.signal);
    if (turn !== this.turn) return;
    const shown = whole.axes.map(axis => axis.name);
    this.whole = whole;
    this.set({ axis: shown, colour: whole.colour ?? "" });
    this.plot.context.src = whole.image;
    this.plot.setAxes(whole.axes, this.query.getAll("tick"));
    const onColour = ({ target }) => this.change({ colour: target.value });
    const onAdd = ({ target }) => this.change({ axis: [...shown, target.value] });
    fill(this.parts.tools,
      field("Colour by", select(this.names, whole.colour, { none: "nothing", onchange: onColour })),
      field("Add an axis", select(this.names.filter(name => !shown.includes(name)), "", { none: "choose…", onchange: onAdd })));
    this.showBrushes();
    await this.redraw();
  }

  brush(name, choice) {
    if (choice) this.where.set(name, choice);
    else this.where.delete(name);
    this.showBrushes();
    this.redraw();
  }

  // One call at a time: a brush that moves on meanwhile is drawn where it has got to.
  redraw = reporting(async () => {
    if (this.drawing) return;
    this.drawing = true;
    this.plot.node.ariaBusy = "true";
    try {
      for (let drawn; drawn !== this.request(this.brushes); ) {
        drawn = this.request(this.brushes);
        this.present(this.brushes ? await get(drawn, this.signal) : this.whole);
      }
    } finally {
      this.drawing = false;
      this.plot.node.ariaBusy = "false";
    }
  });

  present(density) {
    const { cells, brushed, failed, classes, colour, image } = (this.density = density);
    this.plot.lines.src = image;
    this.plot.context.hidden = brushed === cells;
    const row = each => [
      [el("i.swatch", { style: { background: each.colour } }), each.label],
      count(each.brushed), percent(each.brushed / brushed), percent(each.cells / cells),
    ];
    const columns = all => all.slice(0, this.brushes ? 4 : 3);
    const bar = classes.map(each => el("i", { title: each.label, style: { background: each.colour, flexGrow: each.brushed } }));
    fill(this.parts.classes,
      el("p.count", {}, el("b", {}, count(brushed)),
        this.brushes ? ` of ${count(cells)} cells brushed (${percent(brushed / cells)})` : " cells",
        failed > 0 && `; ${count(failed)} failed and are left out`),
      colour && [el("div.bar", {}, bar), table(columns([colour, "Cells", "Share", "Share of all"]), classes.map(row).map(columns))]);
    const open = this.parts.recipe.firstChild?.open;
    fill(this.parts.recipe, Object.assign(densityRecipe(this.dataset.id, this.request(this.brushes)), { open }));
    // Browsers limit how often the address may change.
    if (!this.plot.dragged) this.set({});
  }

  showBrushes() {
    this.plot.setBrushes(this.where);
    const chips = [...this.where].map(([name, choice]) => {
      const end = key => el("input", {
        type: "number", step: "any", value: choice[key] ?? "", placeholder: key, ariaLabel: `${key} of ${name}`,
        // The chips stay as they are, so that the focus can move on to the other end.
        onchange: ({ target }) => {
          choice[key] = target.value ? target.valueAsNumber : undefined;
          this.plot.setBrushes(this.where);
          this.redraw();
        },
      });
      return el("span.chip", {}, el("b", {}, name),
        Array.isArray(choice) ? el("span", {}, choice.join(", ")) : [end("min"), "to", end("max")],
        el("button.quiet", { ariaLabel: `Clear the brush on ${name}`, onclick: () => this.brush(name, null) }, "×"));
    });
    fill(this.parts.brushes, chips.length ? chips :
      el("span.hint", {}, "Drag along an axis to brush its cells, and click it to clear. Drag a name to reorder."));
  }
}
