// The views of jobs and queues, and the form that writes a job script.
/* global element, data, write, add, Table, whole, size, time, words, number, act, confirmThen, refresh, showFiltered */
/* exported jobViews */

function jobViews() {
  const limit = (format) => (value) => (value === null ? "" : format(value));
  const label = (row) => (row.index === null ? `${row.id}` : `${row.job}_${row.index}`);
  const watched = { job: 0, stage: "" };

  function watch(job, title) {
    Object.assign(watched, { job, stage: "" });
    write(element("output-title"), `Output of job ${title}`);
    element("output-files").replaceChildren();
    element("output").hidden = false;
    element("output").scrollIntoView({ block: "nearest" });
    refresh();
  }

  function jobButtons(row) {
    const buttons = row.yours ? { Output: () => watch(row.id, label(row)) } : {};
    if (!row.yours && !data.admin) return buttons;
    if (row.state === "PENDING") buttons[row.held ? "Release" : "Hold"] = () => act(row.held ? "release-job" : "hold-job", { id: row.id });
    if (row.state !== "PENDING" && row.state !== "RUNNING") return buttons;
    buttons.Cancel = () => confirmThen(`Cancel job ${label(row)}, ${row.name}?`, "Cancel the job", () => act("cancel-job", { id: row.id }));
    if (row.index !== null) {
      buttons["Cancel array"] = () =>
        confirmThen(`Cancel every element of job ${row.job}, ${row.name}?`, "Cancel them", () => act("cancel-job", { id: row.job, whole: true }));
    }
    return buttons;
  }

  const tones = { RUNNING: "good", COMPLETING: "good", PENDING: "", COMPLETED: "faint", CANCELLED: "faint" };
  const jobs = new Table("jobs-table", [
    number("Id", "id", (_, row) => label(row)),
    { ...words("Name", "name"), format: (name, row) => (row.step ? `${name}: ${row.step}` : name) },
    words("User", "user"),
    words("Queue", "queue"),
    { ...words("State", "state", (row) => (row.state in tones ? tones[row.state] : "bad")), format: (state) => state.toLowerCase().replace(/_/g, " ") },
    number("CPUs", "cpus"),
    number("Time", "seconds", time),
    { title: "Where, or why", text: true, value: (row) => row.why || row.nodes.join(", ") },
    { buttons: jobButtons },
  ], (row) => row.id);

  const queues = new Table("queues-table", [
    { ...words("Name", "name"), format: (name, row) => (row.default ? `${name} (default)` : name) },
    number("Running", "running"),
    number("Waiting", "waiting"),
    number("Priority", "priority"),
    number("Time limit", "max_time_s", limit(time)),
    number("CPUs a job", "max_cpus", limit(whole)),
    number("Memory a job", "max_memory", limit(size)),
    number("At once", "max_running", limit(whole)),
    number("For each user", "max_running_per_user", limit(whole)),
    words("Requirements", "requirements"),
  ], (row) => row.name);

  function showOutput({ id, stage, files, error }) {
    if (error) return write(element("output-files"), error);
    if (id !== watched.job || !files) return;
    watched.stage = stage;
    const place = element("output-files");
    if (files.length === 0) return write(place, "This job sends its output to /dev/null.");
    if (place.children.length !== 2 * files.length) place.replaceChildren();
    files.forEach(({ path, text, cut }, i) => {
      write(place.children[2 * i] || add(place, "h3"), cut ? `The start of ${path}` : path);
      write(place.children[2 * i + 1] || add(place, "pre", "", "panel"), text || "Nothing so far.");
    });
  }

  const field = (name) => element(`job-${name}`).value.trim();
  const quoted = (text) => (/^[\w.-]*$/.test(text) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`);
  const dialects = {
    slurm: () => [["#SBATCH --job-name=", quoted(field("name"))], ["#SBATCH --partition=", field("queue")], ["#SBATCH --ntasks=", field("tasks")],
      ["#SBATCH --time=", field("minutes")], ["#SBATCH --mem-per-cpu=", field("memory"), "M"]],
    pbs: () => [["#PBS -N ", quoted(field("name"))], ["#PBS -q ", field("queue")], ["#PBS -l procs=", field("tasks")],
      ["#PBS -l walltime=", field("minutes"), ":00"], ["#PBS -l pmem=", field("memory"), "mb"], ["cd ", "\"$PBS_O_WORKDIR\""]],
    loadleveler: () => [["# @ job_name = ", field("name")], ["# @ class = ", field("queue")], ["# @ job_type = ", "parallel"], ["# @ total_tasks = ", field("tasks")],
      ["# @ wall_clock_limit = ", field("minutes"), ":00"], ["# @ resources = ConsumableMemory(", field("memory"), " mb)"],
      ["# @ output = ", "job.$(jobid).out"], ["# @ error = ", "job.$(jobid).out"], ["# @ ", "queue"]],
  };

  function writeScript() {
    const directives = dialects[field("dialect")]().filter(([, value]) => value !== "").map((parts) => parts.join(""));
    element("job-script").value = ["#!/bin/bash", ...directives, field("commands"), ""].join("\n");
  }

  const script = () => ({ script: element("job-script").value, folder: field("folder") });
  element("job-fields").oninput = writeScript;
  element("job-check").onclick = () => act("check-job", script());
  element("job-form").onsubmit = async (event) => {
    event.preventDefault();
    element("job-submit").disabled = true;
    const { job } = await act("submit-job", script());
    element("job-submit").disabled = false;
    if (job) watch(job, job);
  };
  for (const id of ["jobs-filter", "jobs-ended"]) element(id).oninput = refresh;
  writeScript();

  return {
    request: () => ({ ...watched, ended: element("jobs-ended").checked }),
    views: {
      jobs(seen) {
        if (!seen.jobs) return;
        showFiltered("jobs", jobs, seen.jobs, (row) => `${label(row)} ${row.name} ${row.user} ${row.queue} ${row.state}`,
          "There are no jobs. Write one under Submit, or run warmgrid sbatch SCRIPT.");
        element("jobs-more").hidden = !seen.more;
        if (seen.output) showOutput(seen.output);
      },
      queues: (seen) => seen.queues && queues.show(seen.queues),
      submit(seen) {
        if (!seen.queues) return;
        element("job-queues").replaceChildren(...seen.queues.map(({ name }) => new Option(name)));
        element("job-folder").defaultValue = seen.folder;
      },
    },
  };
}
