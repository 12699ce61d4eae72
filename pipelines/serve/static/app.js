// The page's state and controls. Text from files and from the server reaches the document only as text nodes.

import { detectPages, getModelInfo } from "./api.js";
import { PageImage, PageView } from "./page_view.js";
import { filterRow, formatCount, formatJson } from "./rows.js";

const MAX_SHOWN_OUTPUT_LENGTH = 50_000;

const getElement = (id) => document.getElementById(id);
const getThreshold = () => getElement("threshold").valueAsNumber;

const pageView = new PageView(showError);
let modelInfo = null;
let file = null;
let pageImages = []; // by row; undefined for an error row
let result = null; // {options, rows, pageCount, seconds, isComplete}; the rows are not filtered by the slider
let abortController = null; // of the running request

function openFile(selectedFile) {
  if (!selectedFile) return;
  for (const image of pageImages) image?.release();
  [file, pageImages, result] = [selectedFile, [], null];
  getElement("file-name").textContent = file.name;
  getElement("page-select").replaceChildren();
  runDetection();
}

// Words are requested at threshold 0, so that the slider only filters. Lines are built from the words above the
// threshold, so lowering it below the requested value needs a new request.
function getRequestOptions() {
  const lines = getElement("lines").checked;
  return { lines, threshold: lines ? getThreshold() : 0 };
}

// The first result of a file is shown page by page. An update replaces the result only once it is complete.
async function runDetection() {
  abortController?.abort();
  const controller = (abortController = new AbortController());
  const isUpdate = Boolean(result?.isComplete);
  if (!isUpdate) result = null;
  getElement("error").hidden = true;
  showProgress("Processing…");
  render();
  try {
    modelInfo ??= await loadModelInfo();
    const pending = { options: getRequestOptions(), rows: [], pageCount: 0, seconds: 0, isComplete: false };
    const startTime = performance.now();
    const options = { ...pending.options, previews: !isUpdate };
    for await (const { row, pageCount } of detectPages(file, options, controller.signal)) {
      if (isUpdate && row.page === null) throw new Error(row.error);
      const image = row.preview && (await PageImage.fromPreview(row));
      controller.signal.throwIfAborted();
      delete row.preview;
      if (image) pageImages[pending.rows.length] ??= image;
      pending.rows.push(row);
      Object.assign(pending, { pageCount, seconds: (performance.now() - startTime) / 1000 });
      showProgress(`Page ${pending.rows.length} of ${pageCount}…`, pending.rows.length / pageCount);
      if (isUpdate) continue;
      result = pending;
      if (pending.rows.length === 1) render();
      else renderPageList();
    }
    const lastRow = pending.rows.at(-1);
    if (lastRow.page === null) showError(new Error(lastRow.error));
    result = Object.assign(pending, { isComplete: lastRow.page !== null });
  } catch (error) {
    if (controller !== abortController) return; // superseded by another request
    if (!controller.signal.aborted) showError(error);
    if (isUpdate) restoreControls();
  }
  abortController = null;
  render();
}

async function loadModelInfo() {
  const info = await getModelInfo();
  getElement("model").textContent = `${info.name} model on ${info.engine}`;
  Object.assign(getElement("threshold"), { value: info.options.threshold, disabled: false });
  Object.assign(getElement("lines"), { checked: info.options.lines, disabled: false });
  getElement("format").hidden = !info.recognizer;
  getElement("format").value = info.recognizer ? "text" : "json";
  getElement("output-title").hidden = Boolean(info.recognizer);
  return info;
}

// After a failed update, makes the controls describe the result that is still shown.
function restoreControls() {
  getElement("lines").checked = result.options.lines;
  getElement("threshold").value = Math.max(getThreshold(), result.options.threshold);
}

function getFilteredRows() {
  return result?.rows.map((row) => filterRow(row, getThreshold())) ?? [];
}

function getOutput(rows, format = getElement("format").value) {
  if (format === "json") return formatJson({ pages: rows });
  return rows.map((row) => row.text ?? "").join("\n\n");
}

function render() {
  const isBusy = abortController !== null;
  const rows = getFilteredRows();
  getElement("threshold-value").textContent = modelInfo ? getThreshold().toFixed(2) : "";
  getElement("welcome").hidden = rows.length > 0;
  getElement("page-view").hidden = rows.length === 0;
  getElement("progress-row").hidden = !isBusy;
  getElement("summary").hidden = isBusy;
  if (file) getElement("summary").textContent = result ? formatSummary(rows) : "No result.";
  getElement("copy").disabled = getElement("download").disabled = isBusy || !result;
  getElement("copy").textContent = "Copy";
  getElement("output").textContent = "";
  if (!result) return;
  renderPageList();
  const pageIndex = getElement("page-select").selectedIndex;
  const row = rows[pageIndex];
  pageView.showPage(file, row, pageImages[pageIndex]);
  getElement("page-caption").textContent = row.error ? "" : formatCaption(row);
  const output = getOutput([row]);
  const isTruncated = output.length > MAX_SHOWN_OUTPUT_LENGTH;
  getElement("output").textContent = isTruncated ? `${output.slice(0, MAX_SHOWN_OUTPUT_LENGTH)}\n…` : output;
  getElement("output-note").hidden = !isTruncated && rows.length === 1;
}

function renderPageList() {
  const select = getElement("page-select");
  select.length = Math.min(select.length, result.rows.length);
  for (const row of result.rows.slice(select.length)) {
    const label = row.page === null ? "Remaining pages" : `Page ${row.page + 1} of ${result.pageCount}`;
    select.add(new Option(row.error ? `${label} (error)` : label));
  }
  getElement("pager").hidden = result.pageCount === 1;
  getElement("previous-page").disabled = select.selectedIndex === 0;
  getElement("next-page").disabled = select.selectedIndex === select.length - 1;
}

function formatBoxCount(count) {
  return formatCount(count, result.options.lines ? "line" : modelInfo.unit);
}

function formatCaption(row) {
  const rotation = row.rotation ? `rotated ${row.rotation}°` : null;
  const parts = [`${row.width} × ${row.height}`, formatBoxCount(row.detections.length), row.script, rotation];
  return parts.filter(Boolean).join(" · ");
}

function formatSummary(rows) {
  const pages = rows.filter((row) => row.page !== null);
  const errorCount = pages.filter((row) => row.error).length;
  const boxCount = rows.reduce((sum, row) => sum + row.detections.length, 0);
  return [
    `${formatBoxCount(boxCount)} on ${formatCount(pages.length - errorCount, "page")} in ${result.seconds.toFixed(2)} s.`,
    errorCount && `${formatCount(errorCount, "page")} could not be read.`,
    !result.isComplete && `Stopped after ${pages.length} of ${formatCount(result.pageCount, "page")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

// Without `fraction`, the bar is indeterminate.
function showProgress(label, fraction) {
  getElement("progress-label").textContent = label;
  if (fraction === undefined) getElement("progress").removeAttribute("value");
  else getElement("progress").value = fraction;
}

function showError(error) {
  Object.assign(getElement("error"), { textContent: error.message, hidden: false });
}

function stepPage(step) {
  getElement("page-select").selectedIndex += step;
  render();
}

// navigator.clipboard is missing on plain HTTP, which is how a private cluster is often reached.
function copyOutput() {
  const textArea = Object.assign(document.createElement("textarea"), { value: getOutput(getFilteredRows()) });
  document.body.appendChild(textArea).select();
  getElement("copy").textContent = document.execCommand("copy") ? "Copied" : "Blocked by the browser";
  textArea.remove();
  getElement("copy").focus();
}

function downloadJson() {
  const href = URL.createObjectURL(new Blob([getOutput(getFilteredRows(), "json")], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: `${file.name.replace(/\.\w+$/, "")}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000); // some browsers read it asynchronously
}

const addListener = (id, type, listener) => getElement(id).addEventListener(type, listener);

addListener("choose", "click", () => getElement("file").click());
addListener("file", "change", ({ target }) => {
  openFile(target.files[0]);
  target.value = ""; // so that the same file can be selected again
});
addListener("threshold", "input", render);
addListener("threshold", "change", () => {
  const needsRequest = abortController || (result && getThreshold() < result.options.threshold);
  if (getElement("lines").checked && needsRequest) runDetection();
});
addListener("lines", "change", () => file && runDetection());
addListener("cancel", "click", () => abortController?.abort());
addListener("page-select", "change", render);
addListener("previous-page", "click", () => stepPage(-1));
addListener("next-page", "click", () => stepPage(1));
addListener("format", "change", render);
addListener("copy", "click", copyOutput);
addListener("download", "click", downloadJson);
document.addEventListener("paste", (event) => openFile(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  openFile(event.dataTransfer.files[0]);
});

loadModelInfo().then((info) => {
  modelInfo = info;
  render();
}, showError);
