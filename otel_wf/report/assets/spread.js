// How one figure is spread over each step's tasks, raw or as a share of the request.

const MOST_BOXES = 40;
const MOST_DOTS = 2400;

function quantile(sorted, share) {
  const place = (sorted.length - 1) * share;
  const below = sorted[Math.floor(place)];
  return below + (sorted[Math.ceil(place)] - below) * (place % 1);
}

function showSpread(run) {
  const { tasks } = run;
  const every = stepsOf(run);
  const steps = foremost(run, every, MOST_BOXES);
  const names = Object.keys(FIGURES);
  const measured = names.find((name) => tasks[name].some((value) => value != null));
  const choice = { figure: measured ?? names[0], share: false };

  function draw() {
    const figure = FIGURES[choice.figure];
    const [values, asked] = [tasks[choice.figure], tasks[figure.asked]];
    const share = choice.share && Boolean(asked);
    const log = byId("spread-log").checked;
    const valueOf = (task) => (!share ? values[task] : asked[task] ? values[task] / asked[task] : null);
    const known = (task) => values[task] != null && valueOf(task) != null;
    const rows = steps.map((step) => ({ step, tasks: step.tasks.filter(known) })).filter((row) => row.tasks.length);
    const target = byId("spread-chart");
    byId("spread-scale").hidden = !asked;
    byId("spread-note").textContent = "";
    if (!rows.length) return plotNothing(target, share ? "No task has both this figure and a request for it." : "This was not measured.");

    const format = share ? formatShare : figure.format;
    const unit = unitFor(format, highest(rows.map((row) => highest(row.tasks.map(valueOf)))));
    const rowOf = new Map(rows.map((row, index) => [row.step.number, index]));
    const jitter = (task) => (rows[rowOf.get(tasks.step[task])].tasks.length > 1 ? (((task * 0.618034) % 1) - 0.5) * 0.42 : 0);
    const most = Math.floor(MOST_DOTS / rows.length);
    const dots = rows.flatMap((row) => sampled(row.tasks, valueOf, most));
    const traces = [
      ...boxes(rows.map((row) => row.tasks.filter((task) => tasks.status[task] === "succeeded").map(valueOf)), unit),
      ...taskDots(run, dots, {
        x: (task) => unit.of(valueOf(task)),
        y: (task) => rowOf.get(tasks.step[task]) + jitter(task),
        describe: (task) => formatFigure(tasks, choice.figure, task) + (asked?.[task] ? ` of ${figure.format(asked[task])}` : ""),
        boundSymbol: figure.grows && "triangle-right",
        size: dots.length > 600 ? 4 : dots.length > 60 ? 6 : 9,
      }),
    ];
    byId("spread-note").textContent = [
      "A box is the middle half, with the median; whiskers reach the lowest and the highest. A dot is a task.",
      dots.some((task) => tasks.status[task] === "failed") && "Red ones failed.",
      log && dots.some((task) => valueOf(task) === 0) && "A log scale cannot show the zeros.",
      figure.grows && dots.some((task) => tasks.partial[task]) && "Triangles are lower bounds.",
      rows.some((row) => row.tasks.length > most) && `A step shows at most ${formatCount(most)} dots; its box is of all.`,
      steps.length < every.length && `These are ${steps.length} of ${counted(every.length, "step")}: those that failed or took longest.`,
    ].filter(Boolean).join(" ");
    const labels = stepLabels(run, [...rowOf.keys()], (label) => label.length <= target.clientWidth / 16);
    const request = { type: "line", x0: 100, x1: 100, y0: 0, y1: 1, yref: "paper", line: { color: colour("critical"), dash: "dash", width: 1.5 } };
    return plot(target, traces, {
      height: 50 + rows.length * (rows.length > 12 ? 28 : 44),
      shapes: share ? [request] : [],
      xaxis: axis(log ? logAxis(dots.map(valueOf), format, unit) : { type: "linear", ...unit.ticks }),
      yaxis: axis({
        range: [rows.length - 0.5, -0.5], fixedrange: true, showgrid: false, zeroline: false,
        tickvals: [...rows.keys()],
        ticktext: rows.map((row) => plotlyText(labels[row.step.number])),
        tickfont: { color: colour("text") },
      }),
    });
  }

  const choose = (key) => (value) => {
    choice[key] = value;
    draw();
  };
  chooser(byId("spread-figure"), names.map((name) => [name, FIGURES[name].label]), choice.figure, choose("figure"));
  chooser(byId("spread-scale"), [[false, "Raw"], [true, "Share of request"]], false, choose("share"));
  byId("spread-log").onchange = draw;
  return drawAlways(draw);
}

function boxes(valuesOfRows, unit) {
  const rows = valuesOfRows.map((values, y) => ({ y, sorted: Float64Array.from(values).sort() })).filter((row) => row.sorted.length > 1);
  const at = (share) => rows.map((row) => unit.of(quantile(row.sorted, share)));
  if (!rows.length) return [];
  return [{
    type: "box", orientation: "h", width: 0.62, whiskerwidth: 0.4, hoverinfo: "skip",
    y: rows.map((row) => row.y),
    lowerfence: at(0), q1: at(0.25), median: at(0.5), q3: at(0.75), upperfence: at(1),
    line: { color: colour("faint"), width: 1.25 },
    fillcolor: colour("sunken"),
  }];
}
