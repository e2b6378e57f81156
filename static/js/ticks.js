// The trace browser's selection. Without this script the form still works.
const form = document.getElementById("listing");
const page = document.getElementById("tick-page");

if (page) {
  const ticks = [...form.querySelectorAll("[name=trace]")];
  const { all } = form.elements;
  const status = document.getElementById("ticked");
  const advice = status.textContent;

  const paint = () => {
    const count = ticks.filter((tick) => tick.checked).length;
    page.checked = count === ticks.length;
    page.indeterminate = count > 0 && !page.checked;
    form.querySelector("fieldset").disabled = count === 0;
    if (all?.checked) status.textContent = "Every match is selected.";
    else status.textContent = count ? `${count} selected.` : advice;
    const archive = form.querySelector("[value=archive]");
    if (archive) archive.dataset.confirm = all?.checked ? "Archive every trace that matches?" : "";
  };

  form.addEventListener("change", ({ target }) => {
    if (target === page || target === all) {
      for (const tick of ticks) tick.checked = target.checked;
    }
    if (all && !target.checked) all.checked = false;
    paint();
  });
  addEventListener("pageshow", paint);
  paint();
}
