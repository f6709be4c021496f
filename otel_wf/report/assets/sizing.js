// A step's peak memory against its input size, with what was asked for and what is advised.

function showSizing(run) {
  const { tasks } = run;
  const [select, target, note] = ["step", "chart", "note"].map((part) => byId(`sizing-${part}`));
  const known = (task) => tasks.input[task] != null && tasks.memory[task] != null;
  const steps = stepsOf(run).map((step) => ({ ...step, tasks: step.tasks.filter(known) }))
    .filter((step) => step.tasks.some((task) => tasks.input[task] > 0));
  if (!steps.length) {
    select.hidden = true;
    return plotNothing(target, "No task has both an input and a measured peak.");
  }
  const adviceOf = new Map(run.sizing.map((advice) => [advice.step, advice]));
  // First, the step whose memory depends most on its input.
  const growth = (step) => (adviceOf.get(step.number)?.rise ?? 0) + step.tasks.length;
  for (const step of steps) select.append(element("option", {}, step.name));
  const growths = steps.map(growth);
  select.selectedIndex = growths.indexOf(highest(growths));

  function draw() {
    const step = steps[select.selectedIndex];
    const advice = adviceOf.get(step.number);
    const peak = (task) => Math.max(tasks.memory[task], advice?.fromRss ? tasks.rss[task] : 0);
    const dots = sampled(step.tasks, peak, MOST_DOTS);
    const largest = highest(step.tasks.map((task) => tasks.input[task]));
    const across = unitFor(formatSize, largest);
    const up = unitFor(formatSize, highest(dots.flatMap((task) => [peak(task), tasks.askedMemory[task]])));
    const x = (task) => across.of(tasks.input[task]);
    const asked = dots.filter((task) => tasks.askedMemory[task] != null);
    const traces = [
      asked.length && {
        type: "scatter", mode: "markers", name: "asked for", hoverinfo: "skip",
        x: asked.map(x),
        y: asked.map((task) => up.of(tasks.askedMemory[task])),
        marker: { symbol: "line-ew", size: 9, line: { color: colour("faint"), width: 1.5 } },
      },
      ...taskDots(run, dots, {
        x,
        y: (task) => up.of(peak(task)),
        describe: (task) => `${tasks.partial[task] ? "≥ " : ""}${formatSize(peak(task))} for ${formatSize(tasks.input[task])} of input`,
        boundSymbol: "triangle-up",
        size: dots.length > 600 ? 4 : 7,
      }),
      advice && {
        type: "scatter", mode: "lines", name: "advised request", hoverinfo: "skip",
        x: advice.inputs.map(across.of),
        y: advice.inputs.map(() => up.of(advice.request)),
        line: { color: colour("succeeded"), width: 2 },
      },
    ];
    note.textContent = [
      advice?.caption,
      dots.some((task) => tasks.partial[task]) && "Triangles are lower bounds.",
      dots.length < step.tasks.length && `${formatCount(dots.length)} of ${counted(step.tasks.length, "task")} are drawn, the highest among them.`,
    ].filter(Boolean).join(" ");
    return plot(target, traces.filter(Boolean), {
      height: 380,
      showlegend: true,
      xaxis: axis({ ...across.ticks, title: { text: "Input size" } }),
      yaxis: axis({ ...up.ticks, title: { text: advice?.fromRss ? "Peak sum of RSS" : "Peak memory", standoff: 12 } }),
    });
  }

  select.onchange = draw;
  for (const link of document.querySelectorAll("a[data-fit]")) {
    const index = steps.findIndex((step) => step.number === Number(link.dataset.fit));
    if (index < 0) link.replaceWith(link.textContent);
    link.onclick = () => {
      select.selectedIndex = index;
      draw();
    };
  }
  return drawAlways(draw);
}
