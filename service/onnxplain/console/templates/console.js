// Conveniences only: every page works without them.

for (const button of document.querySelectorAll("[data-print]")) button.onclick = () => print();
onbeforeprint = () => document.querySelectorAll("details").forEach((details) => (details.open = true));

for (const form of document.querySelectorAll("[data-confirm]")) form.onsubmit = () => confirm(form.dataset.confirm);

// Offer only the options that the chosen question takes.
const question = document.getElementById("question");
if (question) {
  question.onchange = () => {
    for (const control of document.querySelectorAll("[data-for]")) {
      control.disabled = !control.dataset.for.split(" ").includes(question.value.split(".")[0]);
      control.parentElement.hidden = control.disabled;
    }
  };
  onpageshow = question.onchange;
  question.onchange();
}

// Copy a running job's progress from a fresh copy of its page, so that focus stays where it is.
async function poll() {
  const response = await fetch(location.origin + location.pathname).catch(() => null);
  if (response && response.status < 429) {
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("progress")) return location.reload();
    document.getElementById("progress").value = fresh.getElementById("progress").value;
    const [status, text] = [document.getElementById("status"), fresh.getElementById("status").textContent];
    if (status.textContent !== text) status.textContent = text;
  }
  setTimeout(poll, 1000);
}
if (document.getElementById("progress")) setTimeout(poll, 300);
