// Lays out and paints the timeline. It is a canvas, because 100,000 bars are too many for SVG,
// and WebGL is often missing on a cluster's remote desktop.

const MOST_LANES = 24;
const AXIS_HEIGHT = 26;
const LOAD_HEIGHT = 54;
const LANE_PADDING = 5;
const ROW_HEIGHT = 14;
const TICK_STEPS = [
  0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30,
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 720].map((hours) => hours * 3600),
];

// When each task was issued, began and ended, in seconds since the run began. Null if it has no times.
function barsOf(run) {
  const { startMs, issuedMs, endMs, queue, duration, status } = run.tasks;
  return startMs.map((ms, task) => {
    const failed = status[task] === "failed";
    if (ms != null) {
      const start = ms / 1000;
      const end = Math.max(start + (duration[task] ?? 0), run.isLive && status[task] === "running" ? run.wall : -Infinity);
      return { task, failed, issued: start - (queue[task] ?? 0), start, end };
    }
    if (issuedMs[task] == null) return null;
    const issued = issuedMs[task] / 1000;
    const end = Math.max(issued, endMs[task] == null ? run.wall : endMs[task] / 1000);
    return { task, failed, issued, start: queue[task] == null ? end : Math.min(end, issued + queue[task]), end };
  });
}

function lanesOf(run, bars) {
  const steps = stepsOf(run);
  const lanes = foremost(run, steps, MOST_LANES).map(({ name, number, tasks }) => ({ name, number, full: fullStep(run, number), tasks }));
  const placed = new Set(lanes.flatMap((lane) => lane.tasks));
  const rest = (internal) => [...bars.keys()].filter((task) => !placed.has(task) && run.tasks.internal[task] === internal);
  lanes.push({ name: counted(steps.length - lanes.length, "other step"), tasks: rest(0), minor: true });
  lanes.push({ name: "engine's own jobs", tasks: rest(1), minor: true });
  for (const lane of lanes) lane.bars = lane.tasks.map((task) => bars[task]).filter(Boolean).sort((a, b) => a.start - b.start);
  return lanes.filter((lane) => lane.bars.length);
}

// Each lane's place, and its bars that are in view, one to a row.
function layOut(lanes, view, width) {
  const shown = view.lane ? [view.lane] : lanes;
  const crowded = shown.filter((lane) => !lane.minor && lane.bars.length > 3).length;
  const tallest = view.lane ? 700 : Math.max(44, 360 / crowded);
  let top = AXIS_HEIGHT + LOAD_HEIGHT;
  const rows = shown.map((lane) => {
    const inner = Math.min(lane.bars.length * ROW_HEIGHT, lane.minor && !view.lane ? 28 : tallest);
    const bars = lane.bars.filter((bar) => bar.end >= view.from && bar.issued <= view.to);
    // Among bars thinner than a pixel, failures get a band of their own, or they would hide the rest.
    if (bars.length > inner) bars.sort((a, b) => b.failed - a.failed);
    const row = { lane, bars, top, height: inner + 2 * LANE_PADDING, pitch: Math.min(ROW_HEIGHT, inner / bars.length) };
    top += row.height;
    return row;
  });
  const left = Math.min(shown.some((lane) => lane.name.length > 26) ? 340 : 170, width * 0.3);
  const scale = (width - left - 2) / (view.to - view.from);
  return {
    rows, left, width, height: top, raised: [],
    x: (time) => Math.max(left, Math.min(width - 2, left + (time - view.from) * scale)),
    time: (x) => view.from + (x - left) / scale,
  };
}

// How many tasks were running, and running or queued, at each pixel.
function loadOf(layout) {
  const pixels = Math.ceil(layout.width) + 1;
  const running = new Int32Array(pixels);
  const all = new Int32Array(pixels);
  for (const { bars } of layout.rows) {
    for (const bar of bars) {
      const end = Math.round(layout.x(bar.end));
      running[Math.round(layout.x(bar.start))]++;
      all[Math.round(layout.x(bar.issued))]++;
      running[end]--;
      all[end]--;
    }
  }
  for (let x = 1; x < pixels; x++) {
    running[x] += running[x - 1];
    all[x] += all[x - 1];
  }
  return { running, all };
}

function paintTimeline(canvas, run, layout, view) {
  canvas.width = layout.width * devicePixelRatio;
  canvas.height = layout.height * devicePixelRatio;
  canvas.style.height = `${layout.height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${colour("sans")}`;
  pen.textBaseline = "middle";
  paintAxis(pen, layout, view);
  paintLoad(pen, layout);
  const critical = new Set(run.critical);
  const steps = layout.rows.filter(({ lane }) => !lane.minor).map(({ lane }) => lane.number);
  const labels = stepLabels(run, steps, (label) => pen.measureText(label).width <= layout.left - 10);
  for (const row of layout.rows) paintLane(pen, layout, view, row, labels[row.lane.number] ?? row.lane.name, run.tasks, critical);
}

function paintAxis(pen, layout, view) {
  const shortest = ((view.to - view.from) * 100) / (layout.width - layout.left);
  const step = TICK_STEPS.find((each) => each >= shortest) ?? Math.ceil(shortest / 86400) * 86400;
  for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
    const x = Math.round(layout.x(tick * step));
    const label = formatOffset(tick * step);
    pen.fillStyle = colour("line");
    pen.fillRect(x, 4, 1, layout.height);
    pen.fillStyle = colour("faint");
    if (x + 5 + pen.measureText(label).width < layout.width) pen.fillText(label, x + 5, 11);
  }
}

function paintLoad(pen, layout) {
  const load = loadOf(layout);
  const most = highest(load.all) || 1;
  const bottom = AXIS_HEIGHT + LOAD_HEIGHT - LANE_PADDING;
  for (const [counts, tone] of [[load.all, "queued"], [load.running, "work"]]) {
    pen.fillStyle = colour(tone);
    counts.forEach((count, x) => pen.fillRect(x, bottom, 1, (-count / most) * (LOAD_HEIGHT - LANE_PADDING)));
  }
  pen.fillStyle = colour("faint");
  pen.fillText("tasks at once", 0, AXIS_HEIGHT + LOAD_HEIGHT / 2);
}

function paintLane(pen, layout, view, { lane, bars, top, height, pitch }, title, tasks, critical) {
  pen.fillStyle = colour("line");
  pen.fillRect(0, Math.round(top), layout.width, 1);
  pen.fillStyle = colour(lane.minor ? "faint" : "text");
  const middleOf = (index) => top + LANE_PADDING + (index + 0.5) * pitch;
  const label = (name, y) => {
    let fitted = name;
    for (let most = 60; most > 4 && pen.measureText(fitted).width > layout.left - 10; most -= 2) fitted = shorten(name, most);
    pen.fillText(fitted, 0, y + 1);
  };
  if (view.lane && pitch === ROW_HEIGHT && bars.length) bars.forEach((bar, index) => label(tasks.name[bar.task], middleOf(index)));
  else label(title, top + height / 2);

  const paint = (tone, picks, from, to, least) => {
    const thickness = Math.max(least, pitch > 1.5 ? pitch * 0.75 : pitch);
    const isRaised = least > 1; // Drawn over its neighbours, so a click there is meant for it.
    pen.fillStyle = colour(tone);
    bars.forEach((bar, index) => {
      if (!picks(bar) || bar[to] < view.from || bar[from] > view.to) return;
      const x = layout.x(bar[from]);
      const y = middleOf(index) - thickness / 2;
      const width = Math.max(1.5, layout.x(bar[to]) - x);
      pen.fillRect(x, y, width, thickness);
      if (isRaised) layout.raised.push({ bar, x, y, width, thickness });
    });
  };
  const is = (wanted) => (bar) => tasks.status[bar.task] === wanted;
  paint("queued", (bar) => bar.start > bar.issued, "issued", "start", 0.75);
  paint("work", is("succeeded"), "start", "end", 0.75);
  paint("running", is("running"), "start", "end", 0.75);
  paint("critical", (bar) => critical.has(bar.task), "start", "end", 4);
  paint("failed", is("failed"), "start", "end", 2); // Last, so that nothing hides one.
}
