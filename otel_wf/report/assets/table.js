// The task table: search, filters, sorting and pages.

const PAGE_ROWS = 25;
const TEXT_COLUMNS = { name: "Task", status: "Status", host: "Host" };
const FIGURE_COLUMNS = ["queue", "duration", "cores", "memory", "read", "written", "input"];

function showTable(run) {
  const { tasks } = run;
  const [search, step, status, internal, previous, next] = ["search", "step", "status", "internal", "previous", "next"].map((name) => byId(`task-${name}`));
  const table = byId("task-table");
  const figures = FIGURE_COLUMNS.filter((name) => tasks[name].some((value) => value != null));
  const order = { column: null, sign: 1 };
  const collator = new Intl.Collator("en", { numeric: true });
  let sorted = [...tasks.name.keys()];
  let searchable;
  let found;
  let hidden;
  let first;

  function filter() {
    const attempt = /\(?\battempt\s+(\d+)\b\)?/;
    const wanted = search.value.toLowerCase().match(attempt)?.[1];
    const words = search.value.toLowerCase().replace(attempt, "").split(/\s+/).filter(Boolean).map(matcher);
    if (words.length) {
      const columns = ["name", "status", "host", "batch_id", "partition", "cause", "ending"];
      searchable ??= tasks.step.map((step, task) =>
        [fullStep(run, step), fullName(run, task), outcomeOf(tasks, task), ...columns.map((name) => tasks[name][task])].join("\n").toLowerCase());
    }
    const matching = sorted.filter((task) =>
      (!step.value || tasks.step[task] === Number(step.value)) &&
      (!status.value || tasks.status[task] === status.value) &&
      (!wanted || tasks.attempt[task] === Number(wanted)) &&
      words.every((matches) => matches(searchable[task], tasks.id[task])));
    // The engine's own jobs stay out of the way only until something is asked for, or one goes wrong.
    const showAll = internal.checked || words.length || wanted || step.value || status.value;
    found = showAll ? matching : matching.filter((task) => !tasks.internal[task] || tasks.status[task] === "failed");
    hidden = matching.length - found.length;
    turnTo(0);
  }

  function turnTo(row) {
    first = row;
    const shown = found.slice(first, first + PAGE_ROWS);
    table.tBodies[0].replaceChildren(...shown.map((task) => taskRow(run, task, figures)));
    const range = `${formatCount(first + 1)}–${formatCount(first + shown.length)} of ${counted(found.length, "task")}`;
    byId("task-count").textContent = (found.length ? range : "No task matches") + (hidden ? `, and ${formatCount(hidden)} of the engine's own` : "");
    const focused = document.activeElement;
    previous.disabled = first === 0;
    next.disabled = first + PAGE_ROWS >= found.length;
    if (focused.disabled) (focused === next ? previous : next).focus(); // A disabled button would drop it.
  }

  function heading(column, label, isFigure) {
    const cell = element("th", { class: isFigure ? "number" : "" }, element("button", { type: "button" }, label));
    cell.onclick = () => {
      order.sign = order.column === column ? -order.sign : isFigure ? -1 : 1;
      order.column = column;
      for (const other of cell.parentNode.children) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
      const values = column === "status" ? tasks.status.map((_, task) => outcomeOf(tasks, task)) : tasks[column];
      const compare = isFigure ? (a, b) => a - b : collator.compare;
      const known = sorted.filter((task) => values[task] != null).sort((a, b) => order.sign * compare(values[a], values[b]));
      sorted = known.concat(sorted.filter((task) => values[task] == null));
      filter();
    };
    return cell;
  }

  table.tHead.append(element("tr", {},
    ...Object.entries(TEXT_COLUMNS).map(([column, label]) => heading(column, label, false)),
    ...figures.map((column) => heading(column, FIGURES[column].label, true))));
  for (const { name, number } of stepsOf(run)) step.append(element("option", { value: number }, name));
  internal.parentNode.hidden = !tasks.internal.includes(1);
  internal.checked = !tasks.internal.includes(0);
  search.oninput = step.onchange = status.onchange = internal.onchange = filter;
  previous.onclick = () => turnTo(first - PAGE_ROWS);
  next.onclick = () => turnTo(first + PAGE_ROWS);
  // Links from the other sections.
  document.addEventListener("click", ({ target }) => {
    const link = target.closest("a[data-step], a[data-status]");
    if (!link) return;
    search.value = "";
    step.value = link.dataset.step ?? "";
    status.value = link.dataset.status ?? "";
    filter();
  });
  filter();
}

// Tests a task's text and ID for one word of a search. With * it is a pattern, from the start of a word.
function matcher(word) {
  const id = word.replace(/^#?task-/, "");
  const [start, ...later] = word.split("*");
  const inOrder = (line, from) => later.every((part) => (from = line.indexOf(part, from)) >= 0 && (from += part.length) >= 0);
  const fitsPattern = (line) => [...line.matchAll(/^|(?<=[ :./])/g)].some(({ index }) => line.startsWith(start, index) && inOrder(line, index + start.length));
  if (later.length) return (text) => text.includes(start) && text.split("\n").some(fitsPattern);
  // A few letters are part of many an ID by chance.
  return (text, own) => text.includes(word) || (id.length >= 6 && own.startsWith(id));
}

function taskRow(run, task, figures) {
  const { tasks } = run;
  const faint = (text) => element("span", { class: "faint" }, text);
  const row = element("tr", { "data-task": task },
    element("td", { class: "name", title: fullName(run, task) },
      element("a", { href: `#task-${tasks.id[task]}` }, shorten(tasks.name[task], 160)),
      tasks.attempt[task] > 1 && faint(` attempt ${tasks.attempt[task]}`)),
    element("td", {}, element("span", { class: `status ${tasks.status[task]}` }, outcomeOf(tasks, task))),
    element("td", { class: "name" }, tasks.host[task] ?? faint("–")),
    ...figures.map((name) => {
      const cell = figureCell(formatFigure(tasks, name, task));
      const asked = name === "duration" ? null : tasks[FIGURES[name].asked]?.[task];
      if (asked != null) cell.append(faint(` / ${FIGURES[name].format(asked)}`));
      return cell;
    }));
  row.onclick = () => openTask(task);
  return row;
}
