// The timeline's zoom, hover and clicks.

const DOUBLE_CLICK_MS = 400;

function showTimeline(run) {
  const area = byId("timeline-area");
  const [canvas, selection] = area.children;
  const marker = area.appendChild(element("div", { class: "chosen", hidden: "" }));
  const bars = barsOf(run);
  const lanes = lanesOf(run, bars);
  if (!lanes.length) {
    byId("timeline-controls").hidden = true;
    area.replaceChildren(element("p", { class: "empty" }, "No task has a recorded start time."));
    return;
  }
  const first = -highest(bars.map((bar) => bar && -bar.issued));
  const last = Math.max(first + 0.01, run.wall, highest(bars.map((bar) => bar?.end)));
  const view = { from: first, to: last, lane: null };
  let layout;
  let pressedX = null;
  let opening; // A click waits to see whether it is the first of two.
  let clicked = {};
  let chosen = null; // By keyboard.
  const fingers = new Map(); // Where each pressed pointer is, and the time at which it was pressed.
  function draw() {
    layout = layOut(lanes, view, area.clientWidth);
    marker.hidden = true;
    paintTimeline(canvas, run, layout, view);
    const inView = layout.rows.reduce((sum, row) => sum + row.bars.length, 0);
    byId("timeline-range").textContent = `${counted(inView, "task")} in ${formatDuration(view.to - view.from)}`;
  }

  function zoom(from, to) {
    const length = Math.min(last - first, Math.max(0.01, to - from));
    view.from = Math.max(first, Math.min(from, last - length));
    view.to = view.from + length;
    draw();
  }

  const scale = (factor, about = (view.from + view.to) / 2) =>
    zoom(about - (about - view.from) * factor, about + (view.to - about) * factor);
  const shift = (share) => zoom(...[view.from, view.to].map((time) => time + (view.to - view.from) * share));
  const reset = () => {
    view.lane = null;
    zoom(first, last);
  };
  const rowAt = (y) => layout.rows.find((row) => y >= row.top && y < row.top + row.height);

  // The bar that is seen there, or else the nearest within a few pixels.
  function barAt(x, y) {
    const row = rowAt(y);
    if (!row || x < layout.left) return null;
    const onTop = layout.raised.findLast((each) =>
      x >= each.x - 1 && x <= each.x + each.width + 1 && y >= each.y - 1 && y <= each.y + each.thickness + 0.5);
    if (onTop) return onTop.bar;
    let best = null;
    let nearest = Math.max(3, row.pitch / 2);
    row.bars.forEach((bar, index) => {
      if (x < layout.x(bar.issued) - 3 || x > layout.x(bar.end) + 3) return;
      const distance = Math.abs(row.top + LANE_PADDING + (index + 0.5) * row.pitch - y);
      if (distance <= nearest) [best, nearest] = [bar, distance];
    });
    return best;
  }

  function choose(across, down) {
    const rows = layout.rows.filter((row) => row.bars.length);
    const within = (index, count) => Math.max(0, Math.min(count - 1, index));
    const from = rows.findIndex((row) => row.bars.includes(chosen));
    const row = rows[from < 0 ? 0 : within(from + down, rows.length)];
    if (!row) return;
    const index = row === rows[from] ? within(row.bars.indexOf(chosen) + across, row.bars.length) : 0;
    chosen = row.bars[index];
    const [x, y] = [layout.x(chosen.issued), row.top + LANE_PADDING + (index + 0.5) * row.pitch];
    marker.hidden = false;
    Object.assign(marker.style, { left: `${x - 2}px`, top: `${y - 7}px`, width: `${layout.x(chosen.end) - x + 4}px` });
    marker.scrollIntoView({ block: "nearest" });
    const { left, bottom } = marker.getBoundingClientRect();
    showTooltip({ clientX: left, clientY: bottom }, describe(x, y, chosen));
  }

  function describe(x, y, bar) {
    const { tasks } = run;
    if (bar) {
      const figures = ["queue", "duration", "memory", "cores"].filter((name) => tasks[name][bar.task] != null);
      return [
        fullName(run, bar.task),
        [outcomeOf(tasks, bar.task), tasks.host[bar.task]].filter(Boolean).join(" · "),
        ...figures.map((name) => `${FIGURES[name].label}: ${formatFigure(tasks, name, bar.task)}`),
      ];
    }
    if (x < layout.left) return rowAt(y) ? [rowAt(y).lane.full ?? rowAt(y).lane.name] : [];
    if (y > AXIS_HEIGHT + LOAD_HEIGHT) return [];
    const time = Math.min(view.to, layout.time(x));
    const open = layout.rows.flatMap((row) => row.bars.filter((each) => each.issued <= time && time <= each.end));
    const [running, all] = [open.filter((each) => each.start <= time && tasks.status[each.task] !== "queued").length, open.length];
    const moment = new Date(run.originMs + time * 1000).toLocaleString();
    return [moment, `${formatCount(running)} running, ${formatCount(all - running)} queued`];
  }

  // Keeps under each finger the moment that it came down on.
  function pinch(one, other) {
    const perPixel = Math.abs(one.time - other.time) / Math.max(1, Math.abs(one.x - other.x));
    const from = (one.time + other.time) / 2 - ((one.x + other.x) / 2 - layout.left) * perPixel;
    if (perPixel) zoom(from, from + (layout.width - layout.left) * perPixel);
  }

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    for (const finger of fingers.values()) finger.time = layout.time(finger.x);
    fingers.set(event.pointerId, { x: event.offsetX, time: layout.time(event.offsetX) });
    pressedX = fingers.size === 1 ? event.offsetX : null;
    selection.hidden = true;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const { offsetX: x, offsetY: y } = event;
    if (fingers.has(event.pointerId)) fingers.get(event.pointerId).x = x;
    if (fingers.size > 1) return pinch(...fingers.values());
    if (pressedX != null) {
      selection.hidden = false;
      selection.style.left = `${Math.min(x, pressedX)}px`;
      selection.style.width = `${Math.abs(x - pressedX)}px`;
      return showTooltip(event, []);
    }
    const bar = barAt(x, y);
    canvas.style.cursor = bar || x < layout.left ? "pointer" : "crosshair";
    showTooltip(event, describe(x, y, bar));
  };
  canvas.onpointerup = ({ offsetX: x, offsetY: y, timeStamp }) => {
    if (pressedX == null) return;
    const isSecond = timeStamp - clicked.timeStamp < DOUBLE_CLICK_MS && Math.hypot(x - clicked.x, y - clicked.y) < 8;
    clicked = { x, y, timeStamp };
    clearTimeout(opening);
    if (Math.abs(x - pressedX) > 5) {
      clicked = {};
      zoom(layout.time(Math.min(x, pressedX)), layout.time(Math.max(x, pressedX)));
    } else if (isSecond) {
      reset(); // A finger's double tap is no dblclick.
    } else if (x < layout.left) {
      view.lane = view.lane ? null : rowAt(y)?.lane;
      draw();
    } else if (barAt(x, y)) {
      opening = setTimeout(openTask, DOUBLE_CLICK_MS, barAt(x, y).task);
    }
  };
  canvas.onlostpointercapture = canvas.onpointerleave = (event) => {
    fingers.delete(event.pointerId);
    pressedX = null;
    selection.hidden = true;
    showTooltip(event, []);
  };
  canvas.ondblclick = () => {
    clearTimeout(opening);
    reset();
  };
  canvas.onkeydown = (event) => {
    const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    if (across != null) choose(across, down);
    else if (event.key === "Enter" && chosen) openTask(chosen.task);
    else if (event.key === "+" || event.key === "-") scale(event.key === "+" ? 0.5 : 2, chosen?.start);
    else return;
    event.preventDefault();
  };
  canvas.onblur = () => {
    marker.hidden = true;
    showTooltip({}, []);
  };
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // A touchpad's pinch counts as Ctrl. A plain wheel scrolls the page.
    event.preventDefault();
    scale(event.deltaY > 0 ? 1.25 : 0.8, layout.time(event.offsetX));
  };
  byId("timeline-in").onclick = () => scale(0.5);
  byId("timeline-out").onclick = () => scale(2);
  byId("timeline-earlier").onclick = () => shift(-0.5);
  byId("timeline-later").onclick = () => shift(0.5);
  byId("timeline-reset").onclick = reset;
  drawAlways(draw);
}

function showTooltip({ clientX, clientY }, [title, ...lines]) {
  const tooltip = byId("tooltip");
  tooltip.hidden = title == null;
  if (tooltip.hidden) return;
  tooltip.replaceChildren(element("strong", {}, title), ...lines.map((line) => element("div", {}, line)));
  tooltip.style.left = `${Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 20)}px`;
  tooltip.style.top = `${Math.min(clientY + 14, innerHeight - tooltip.offsetHeight - 8)}px`;
}
