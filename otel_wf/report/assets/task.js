// One task, opened by the address #task-ID: its facts, failure, curves and commands.

// Label, format, and whether a killed task's figure is a lower bound.
const FURTHER_FACTS = {
  cpu_s: ["CPU time", formatDuration, true],
  cpu_user_s: ["CPU time, user", formatDuration, true],
  cpu_system_s: ["CPU time, system", formatDuration, true],
  mean_memory_bytes: ["Mean memory", formatSize],
  last_memory_bytes: ["Memory when last seen", formatSize],
  peak_rss_bytes: ["Peak sum of RSS", formatSize, true],
  cgroup_peak_bytes: ["Peak of the job's cgroup", formatSize, true],
  oom_kills: ["OOM kills", String],
  storage_read_bytes: ["Read from storage", formatSize, true],
  storage_written_bytes: ["Written to storage", formatSize, true],
  staging_s: ["Staging files", formatDuration],
  requested_accelerators: ["Accelerators asked for", String],
  gpu_peak_memory_bytes: ["Peak GPU memory", formatSize, true],
  gpu_percent: ["Mean GPU use", (percent) => formatShare(percent / 100)],
  program: ["Failed program", String],
  signal: ["Signal", String],
  exit_code: ["Exit status", String],
  incident: ["Incident", String],
  job_id: ["Job", String],
  trace_id: ["Trace", String],
};
const CURVE_CHARTS = [
  { title: "Memory", format: formatSize, series: { memory: "work" }, asked: "askedMemory", shape: "vh" },
  { title: "Cores in use", format: formatCores, series: { cores: "work" }, asked: "askedCores", shape: "vh" },
  { title: "Read and written so far", format: formatSize, series: { read: "work", written: "running" }, shape: "linear" },
  { title: "Scratch disk", format: formatSize, series: { disk: "work" }, asked: "askedDisk", shape: "vh" },
];

function setUpTaskDialog(run, chunkOf) {
  const dialog = byId("task");
  let hasOwnStep = false; // Opening it added a step to the browser's history.
  async function detailOf(task) {
    const chunk = chunkOf[task];
    if (chunk == null) return null;
    return (await unpack(chunk))[chunkOf.slice(0, task).filter((other) => other === chunk).length];
  }

  async function follow() {
    if (!location.hash.startsWith("#task-")) return dialog.close();
    const id = location.hash.slice("#task-".length);
    const task = run.tasks.id.indexOf(id);
    const detail = await detailOf(task);
    const close = element("button", { type: "button" }, "Close");
    close.onclick = () => dialog.close();
    if (task < 0) {
      dialog.replaceChildren(element("div", {},
        element("div", { class: "title" }, element("h2", { id: "task-name" }, "No such task"), element("span", { class: "spacer" }), close),
        element("p", { class: "lead" }, `This report lists no task with the ID ${shorten(id, 60)}. It may be of another run, or newer than the report, or left out of a large one.`)));
      return dialog.open || dialog.showModal();
    }
    const curves = element("div", { class: "curves" });
    for (const chart of dialog.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
    dialog.replaceChildren(element("div", { tabindex: -1, autofocus: "" },
      element("div", { class: "title" },
        element("h2", { id: "task-name" }, fullName(run, task)),
        element("span", { class: `badge ${run.tasks.status[task]}` }, run.tasks.status[task]),
        element("span", { class: "spacer" }),
        close),
      ...taskFacts(run, task, detail?.facts ?? {}),
      ...Object.entries(detail?.texts ?? {}).flatMap(([title, text]) => [element("h3", {}, title), element("pre", {}, text)]),
      curves,
      element("p", { class: "faint caption" }, curveNote(detail)),
      ...taskCommands(detail),
      ...furtherFacts(detail?.facts ?? {}, run.tasks.partial[task])));
    if (!dialog.open) dialog.showModal();
    for (const text of dialog.querySelectorAll("pre")) text.scrollTop = text.scrollHeight; // The end says most.
    if (detail?.curve) await drawCurves(curves, run.tasks, task, detail.curve);
  }

  dialog.onclick = ({ target }) => target === dialog && dialog.close();
  dialog.onclose = () => {
    if (dialog.open || !location.hash.startsWith("#task-")) return;
    if (hasOwnStep) history.back();
    else location.replace("#-"); // No element, so no scroll.
  };
  addEventListener("hashchange", () => {
    hasOwnStep = !dialog.open && history.length > 1;
    follow();
  });
  return drawAlways(follow);
}

function factList(pairs) {
  return element("dl", { class: "facts" }, ...pairs.map(([label, text]) =>
    element("div", { class: text.length > 28 ? "wide" : "" }, element("dt", {}, label), element("dd", { class: text === NOT_MEASURED ? "faint" : "" }, text))));
}

function taskFacts({ tasks, steps, originMs }, task, facts) {
  const started = tasks.startMs[task] == null ? null : new Date(originMs + tasks.startMs[task]);
  const about = [
    `Step ${steps[tasks.step[task]]}`,
    `attempt ${tasks.attempt[task]}`,
    tasks.cause[task] && outcomeOf(tasks, task),
    tasks.host[task] && `on ${tasks.host[task]}`,
    tasks.partition[task] && `partition ${tasks.partition[task]}`,
    tasks.batch_id[task] && `batch job ${tasks.batch_id[task]}`,
    started && `started ${started.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" })}`,
  ];
  const figures = Object.entries(FIGURES).map(([name, { label, format, asked }]) => {
    const request = tasks[asked]?.[task];
    const joint = tasks[name][task] == null ? ", asked for" : " of";
    return [label, formatFigure(tasks, name, task) + (request == null ? "" : `${joint} ${format(request)}`)];
  });
  const notes = [tasks.partial[task] && "The figures are the last reading, so lower bounds.", facts.usage_note].filter(Boolean);
  return [
    element("p", { class: "lead" }, about.filter(Boolean).join(" · ")),
    notes.length > 0 && element("p", { class: "notice" }, notes.join(" ")),
    factList(figures),
  ];
}

function furtherFacts(facts, partial) {
  const pairs = Object.entries(FURTHER_FACTS)
    .filter(([name]) => name in facts)
    .map(([name, [label, format, grows]]) => [label, (grows && partial ? "≥ " : "") + format(facts[name])]);
  return pairs.length ? [element("h3", {}, "More"), factList(pairs)] : [];
}

function curveNote(detail) {
  if (!("curves" in byId("packed-chunks").dataset)) return "";
  if (!detail) return "This task's curves and commands did not fit in the report. They are in the recording.";
  if (!detail.curve) return "No curve was recorded for this task.";
  return detail.thinned ? "These curves are coarser than the recording's. Peaks of memory and disk are kept." : "";
}

function taskCommands(detail) {
  if (!detail?.commands) return [];
  const rows = detail.commands.map(([line, outcome, stage, failed, partial, duration, cpu, memory]) => {
    const bound = (value, format) => figureCell((partial && value != null ? "≥ " : "") + format(value));
    return element("tr", {},
      element("td", { class: stage ? "command stage" : "command" }, line),
      element("td", { class: failed ? "bad" : "" }, outcome),
      figureCell(formatDuration(duration)), bound(cpu, formatDuration), bound(memory, formatSize));
  });
  const headings = ["Command", "Ended", "Time", "CPU time", "Peak memory"].map((label, index) => element("th", { class: index > 1 ? "number" : "" }, label));
  return [
    element("table", { id: "task-commands" }, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows)),
    detail.moreCommands && element("p", { class: "faint caption" }, `The recording has ${formatCount(detail.moreCommands)} more. These failed or took longest.`),
  ];
}

// A series is its highest value, then each point in whole steps of that.
function seriesValues([top, ...steps]) {
  const most = highest(steps) || 1;
  return steps.map((step) => (step == null ? null : (step / most) * top));
}

function drawCurves(parent, tasks, task, curve) {
  const times = [0, ...seriesValues(curve.time)];
  const across = unitFor(formatDuration, times.at(-1));
  const charts = CURVE_CHARTS.filter((chart) => Object.keys(chart.series).some((name) => name in curve));
  return Promise.all(charts.map(({ title, format, series, asked, shape }) => {
    const target = element("div");
    parent.append(element("div", {}, element("h3", {}, title), target));
    const names = Object.keys(series).filter((name) => name in curve);
    const top = highest(names.map((name) => curve[name][0]));
    // A request far above the use would flatten the curve.
    const request = tasks[asked]?.[task] <= 4 * top ? tasks[asked][task] : null;
    const up = unitFor(format, Math.max(top, request));
    const traces = names.map((name) => {
      const values = seriesValues(curve[name]);
      // A level holds for the time before its point. A total starts from nothing.
      values.unshift(shape === "vh" ? values.find((value) => value != null) : 0);
      return {
        type: "scatter", mode: "lines", name, connectgaps: true, hoverinfo: "text", showlegend: names.length > 1,
        x: times.map(across.of),
        y: values.map(up.of),
        text: values.map((value, index) => `${format(value)} at ${formatDuration(times[index])}`),
        line: { color: colour(series[name]), width: 1.75, shape },
        ...(names.length === 1 && { fill: "tozeroy", fillcolor: `${colour(series[name])}26` }),
      };
    });
    if (request != null) {
      traces.push({
        type: "scatter", mode: "lines", name: "asked for", hoverinfo: "skip",
        x: [0, across.of(times.at(-1))],
        y: [up.of(request), up.of(request)],
        line: { color: colour("critical"), width: 1.5, dash: "dash" },
      });
    }
    return plot(target, traces, {
      height: 190, hovermode: "x", showlegend: true,
      margin: { l: 60, r: 16, t: 24, b: 10 },
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
      xaxis: axis({ ...across.ticks, nticks: 7 }),
      yaxis: axis({ ...up.ticks, nticks: 5, fixedrange: true, ...(top === 0 && { range: [0, 1], dtick: 1 }) }),
    });
  }));
}
