"use strict";
// Figures in the words of otel_wf/base/units.py. A test holds the two together.

const NOT_MEASURED = "not measured";
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

function formatSize(bytes) {
  if (bytes == null) return NOT_MEASURED;
  let unit = 0;
  for (; Math.abs(bytes) >= 1023.5 && unit < SIZE_UNITS.length - 1; unit++) bytes /= 1024;
  return `${bytes.toFixed(unit === 0 || Math.abs(bytes) >= 99.95 ? 0 : 1)} ${SIZE_UNITS[unit]}`;
}

function formatDuration(seconds) {
  if (seconds == null) return NOT_MEASURED;
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(0)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const { days, hours, minutes, rest } = clockParts(Math.round(seconds));
  const two = (number) => String(number).padStart(2, "0");
  if (days) return `${days}d ${hours}h`;
  return hours ? `${hours}h ${two(minutes)}m` : `${minutes}m ${two(rest)}s`;
}

function clockParts(seconds) {
  return {
    days: Math.floor(seconds / 86400),
    hours: Math.floor(seconds / 3600) % 24,
    minutes: Math.floor(seconds / 60) % 60,
    rest: Number((seconds % 60).toFixed(3)),
  };
}

// A moment on an axis, with every part that is not zero, so that neighbours differ at any zoom.
function formatOffset(seconds) {
  const { days, hours, minutes, rest } = clockParts(Number(Math.abs(seconds).toFixed(3)));
  const parts = [days && `${days}d`, hours && `${hours}h`, minutes && `${minutes}m`, rest && `${rest}s`];
  return (seconds < 0 ? "−" : "") + (parts.filter(Boolean).join(" ") || "0");
}

const formatCount = (count) => count.toLocaleString("en-US");
const formatCores = (cores) => (cores == null ? NOT_MEASURED : cores.toFixed(Number.isInteger(cores) ? 0 : 2));
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most / 4)}…${text.slice(1 - Math.ceil(most * 0.75))}` : text);

function formatShare(share) {
  if (share == null) return NOT_MEASURED;
  return share > 0 && share < 0.005 ? "< 1%" : `${Math.round(share * 100)}%`;
}

// The columns that are figures. Those that grow are lower bounds for a task that was killed or still runs.
const FIGURES = {
  memory: { label: "Peak memory", format: formatSize, asked: "askedMemory", grows: true },
  cores: { label: "Cores used", format: formatCores, asked: "askedCores" },
  duration: { label: "Time", format: formatDuration, asked: "askedTime", grows: true },
  queue: { label: "Queued", format: formatDuration },
  read: { label: "Read", format: formatSize, grows: true },
  written: { label: "Written", format: formatSize, grows: true },
  disk: { label: "Peak disk", format: formatSize, asked: "askedDisk", grows: true },
  input: { label: "Input", format: formatSize },
};

function formatFigure(tasks, name, task) {
  const { format, grows } = FIGURES[name];
  const value = tasks[name][task];
  return (value != null && grows && tasks.partial[task] ? "≥ " : "") + format(value);
}
