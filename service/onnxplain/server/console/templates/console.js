// Conveniences only: every page works without them.

for (const button of document.querySelectorAll("[data-print]")) button.onclick = () => print();
onbeforeprint = () => document.querySelectorAll("details").forEach((details) => (details.open = true));

for (const form of document.querySelectorAll("[data-confirm]")) form.onsubmit = () => confirm(form.dataset.confirm);

// Offer only the options that the chosen task and method take.
const task = document.getElementById("task");
function offer() {
  const without = (select) => select?.selectedOptions[0].dataset.without.split(" ") ?? [];
  const unused = without(task);
  if (!unused.includes("method")) unused.push(...without(document.getElementById("method")));
  for (const control of task.form.querySelectorAll("select, [type=checkbox], #reference_file, #group, #reference")) {
    control.disabled = control.parentElement.hidden = unused.includes(control.name);
  }
}
if (task) {
  onpageshow = task.form.onchange = offer;
  offer();
}

// Copy a running job's progress from a fresh copy of its page, so that focus stays where it is.
async function poll() {
  const response = await fetch(location.origin + location.pathname).catch(() => null);
  if (response && response.status < 429) {
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("progress")) return location.reload();
    document.getElementById("progress").value = fresh.getElementById("progress").value;
    for (const id of ["state", "status"]) {
      const [shown, now] = [document.getElementById(id), fresh.getElementById(id)];
      if (shown.textContent !== now.textContent) shown.replaceChildren(...now.childNodes);
    }
  }
  setTimeout(poll, 1000);
}
if (document.getElementById("progress")) setTimeout(poll, 300);
