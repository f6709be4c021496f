// What every section needs: elements, packed data and the theme. Users' text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);

let openTask; // Given a task's number. Its address has its ID, which stays when the report is written again.

const fullStep = (run, step) => (run.prefixed[step] ? run.prefix : "") + run.steps[step];
const fullName = (run, task) => (run.tasks.name[task].startsWith(run.steps[run.tasks.step[task]]) && run.prefixed[run.tasks.step[task]] ? run.prefix : "") + run.tasks.name[task];

// The longest labels for these steps of which all fit. No two of one length are alike.
function stepLabels(run, steps, fits) {
  return run.labels.find((labels) => steps.every((step) => fits(labels[step]))) ?? run.labels.at(-1);
}

function outcomeOf({ status, cause }, task) {
  return cause[task] === "unknown" ? "failed, cause unknown" : (cause[task]?.replaceAll("_", " ") ?? status[task]);
}

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter((child) => child != null && child !== false));
  return made;
}

function figureCell(text) {
  const shown = text === NOT_MEASURED ? element("span", { class: "faint", title: text }, "–") : text;
  return element("td", { class: "number" }, shown);
}

// Buttons of which one is pressed. The choices are [value, label] pairs.
function chooser(parent, choices, chosen, onChoice) {
  const buttons = choices.map(([value, label]) => {
    const button = element("button", { type: "button", "aria-pressed": value === chosen }, label);
    button.onclick = () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      onChoice(value);
    };
    return button;
  });
  parent.replaceChildren(...buttons);
}

function unpackText(name) {
  const letters = atob(byId(`packed-${name}`).textContent);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

const unpack = async (name) => JSON.parse(await unpackText(name));
const highest = (values) => values.reduce((most, value) => (value > most ? value : most), 0);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Draw now, and again when the theme or the page's width changes.
function drawAlways(draw) {
  document.addEventListener("restyle", () => draw());
  return draw();
}

function setUpTheme() {
  const restyle = () => document.dispatchEvent(new Event("restyle"));
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = (dark) => {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    byId("theme").textContent = dark ? "Light" : "Dark";
    restyle();
  };
  const chosen = (theme) => {
    try {
      if (theme) localStorage.setItem("otel-wf-theme", theme);
      return localStorage.getItem("otel-wf-theme");
    } catch {
      return theme; // A browser may deny a file any storage.
    }
  };
  const follow = (theme) => apply(theme ? theme === "dark" : system.matches);
  follow(chosen());
  system.onchange = () => follow(chosen());
  byId("theme").onclick = () => follow(chosen(document.documentElement.dataset.theme === "dark" ? "light" : "dark"));
  let width = innerWidth;
  let waiting;
  addEventListener("resize", () => {
    if (innerWidth === width) return;
    width = innerWidth;
    clearTimeout(waiting);
    waiting = setTimeout(restyle, 100);
  });
}

// The workflow's own steps, in order, each with its tasks. A run of only the engine's jobs shows those.
function stepsOf(run) {
  const steps = run.steps.map((name, number) => ({ name, number, tasks: [] }));
  run.tasks.step.forEach((step, task) => steps[step].tasks.push(task));
  const own = steps.filter((step) => step.tasks.some((task) => !run.tasks.internal[task]));
  return own.length ? own : steps;
}

// At most this many steps, in order: those with failures, then those that took the most time.
function foremost(run, steps, most) {
  const { status, duration } = run.tasks;
  const ranked = steps.map((step) => ({
    step,
    failed: step.tasks.some((task) => status[task] === "failed"),
    time: step.tasks.reduce((sum, task) => sum + duration[task], 0),
  }));
  ranked.sort((a, b) => b.failed - a.failed || b.time - a.time);
  return ranked.slice(0, most).map(({ step }) => step).sort((a, b) => a.number - b.number);
}
