async function main() {
  setUpTheme();
  setUpControls();
  if (!byId("tasks")) return;
  if (!("DecompressionStream" in window)) throw new Error("this browser is too old; use one from 2023 or later");
  const run = await unpack("run");
  openTask = (task) => (location.hash = `task-${run.tasks.id[task]}`);
  showTimeline(run);
  showTable(run);
  await loadPlotly();
  await showSpread(run);
  await showSizing(run);
  await setUpTaskDialog(run, await unpack("chunks"));
}

main().then(
  () => (document.body.dataset.state = "ready"),
  (error) => {
    byId("trouble").hidden = false;
    byId("trouble").textContent = `The charts could not be drawn: ${error.message}. The totals and failures are complete.`;
    document.body.dataset.state = "broken";
    throw error;
  },
);
