// The page's state and controls. Text from files and from the server reaches the document only as text nodes.

import { delayRequest, detectPages, fetchSearchablePdf, getModelInfo } from "./api.js";
import { formatCount, formatError, formatWarning } from "./messages.js";
import { PageImage, PageView } from "./page_view.js";

const MAX_SHOWN_OUTPUT_LENGTH = 50_000;
const THRESHOLD_DEBOUNCE_MS = 250; // each press of an arrow key changes the slider

const getElement = (id) => document.getElementById(id);
const getThreshold = () => getElement("threshold").valueAsNumber;

const pageView = new PageView();
let modelInfo = null;
let file = null;
let pageImages = []; // by page index; undefined for an error row
let result = null; // {options, rows, pageCount, seconds, isComplete}, with the rows as the API returned them
let abortController = null; // of the running request

function openFile(selectedFile) {
  if (!selectedFile) return;
  for (const image of pageImages) image?.release();
  [file, pageImages, result] = [selectedFile, [], null];
  getElement("file-name").textContent = file.name;
  runRequest("Processing…", detectFile);
}

// Lines, reading order and text depend on which boxes pass the threshold, so each change of an option is a request.
function updateResult(delayMs) {
  if (!file) return;
  runRequest("Processing…", async (signal) => {
    await delayRequest(delayMs, signal);
    await detectFile(signal);
  });
}

// Calls the async `sendRequest` with an AbortSignal, in place of the running request, and shows its progress and error.
async function runRequest(label, sendRequest) {
  abortController?.abort();
  const controller = (abortController = new AbortController());
  getElement("error").hidden = true;
  showProgress(label);
  render();
  try {
    await sendRequest(controller.signal);
  } catch (error) {
    if (controller !== abortController) return; // superseded by another request
    if (!controller.signal.aborted) showError(error);
    if (result) showOptions(result.options); // the controls describe the result that is still shown
  }
  if (controller === abortController) abortController = null;
  render();
}

// Shows the pages as they arrive. A previous result stays until the new one has as many pages.
async function detectFile(signal) {
  modelInfo ??= await loadModelInfo();
  const options = { lines: getElement("lines").checked, threshold: getThreshold() };
  const pending = { options, rows: [], pageCount: 0, seconds: 0, isComplete: false };
  const startTime = performance.now();
  for await (const { row, pageCount } of detectPages(file, { ...options, previews: !result?.isComplete }, signal)) {
    if (row.page === null) throw new Error(formatError(row, modelInfo.limits));
    const image = pageImages[row.page] ?? (row.preview && (await PageImage.fromPreview(row)));
    signal.throwIfAborted();
    delete row.preview;
    pageImages[row.page] = image;
    const rowCount = pending.rows.push(row);
    const seconds = (performance.now() - startTime) / 1000;
    Object.assign(pending, { pageCount, seconds, isComplete: rowCount === pageCount });
    showProgress(`Page ${rowCount} of ${pageCount}…`, rowCount / pageCount);
    if (result === pending) {
      renderPageList();
    } else if (rowCount >= (result?.rows.length ?? 0)) {
      result = pending;
      render();
    }
  }
}

async function loadModelInfo() {
  const info = await getModelInfo();
  getElement("model").textContent = `${info.name} model on ${info.engine}`;
  showOptions(info.options);
  getElement("threshold").disabled = getElement("lines").disabled = false;
  getElement("format").value = info.recognizer ? "text" : "json";
  for (const id of ["format", "download-text", "download-pdf"]) getElement(id).hidden = !info.recognizer;
  getElement("output-title").hidden = Boolean(info.recognizer);
  return info;
}

function showOptions({ lines, threshold }) {
  getElement("lines").checked = lines;
  getElement("threshold").value = threshold;
}

function formatOutput(rows, format = getElement("format").value) {
  if (format === "text") return rows.map((row) => row.text ?? "").join("\n\n");
  const json = JSON.stringify({ pages: rows }, null, 2);
  return json.replace(/\[\n\s+([-\d.e]+),\n\s+([-\d.e]+)\n\s+\]/g, "[$1, $2]"); // each point on one line
}

function render() {
  const isBusy = abortController !== null;
  getElement("threshold-value").textContent = modelInfo ? getThreshold().toFixed(2) : "";
  getElement("welcome").hidden = Boolean(result);
  getElement("page-view").hidden = !result;
  getElement("progress-row").hidden = !isBusy;
  getElement("summary").hidden = isBusy;
  if (file) getElement("summary").textContent = result ? formatSummary() : "No result.";
  for (const button of getElement("output-section").querySelectorAll("button")) button.disabled = isBusy || !result;
  getElement("copy").textContent = "Copy";
  if (result) {
    renderPageList();
    renderPage(result.rows[getElement("page-select").selectedIndex]);
  } else {
    getElement("page-select").replaceChildren();
    getElement("output").textContent = "";
    getElement("output").dataset.placeholder = "The result appears here.";
    for (const id of ["page-warning", "output-note"]) showMessage(id, "");
  }
}

function renderPage(row) {
  // While the slider is above the result's threshold, hiding the boxes below it previews the next result.
  const minScore = getThreshold() > result.options.threshold ? getThreshold() : 0;
  const detections = row.detections.filter(({ score }) => score >= minScore);
  pageView.showPage(file, { ...row, detections }, pageImages[row.page]);
  getElement("page-caption").textContent = row.error ? "" : formatCaption(row);
  showMessage("page-error", row.error && formatError(row, modelInfo.limits));
  showMessage("page-warning", formatWarning(row));
  const output = formatOutput([row]);
  const isTruncated = output.length > MAX_SHOWN_OUTPUT_LENGTH;
  getElement("output").textContent = isTruncated ? `${output.slice(0, MAX_SHOWN_OUTPUT_LENGTH)}\n…` : output;
  getElement("output").dataset.placeholder = row.error ? "This page could not be read." : "No text on this page.";
  showMessage("output-note", abortController ? "" : formatOutputNote(isTruncated));
}

function renderPageList() {
  const select = getElement("page-select");
  for (const row of result.rows.slice(select.length)) {
    const label = `Page ${row.page + 1} of ${result.pageCount}`;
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

function formatSummary() {
  const { rows, pageCount, seconds, isComplete } = result;
  const errorCount = rows.filter((row) => row.error).length;
  const boxCount = rows.reduce((sum, row) => sum + row.detections.length, 0);
  return [
    `${formatBoxCount(boxCount)} on ${formatCount(rows.length - errorCount, "page")} in ${seconds.toFixed(2)} s.`,
    errorCount && `${formatCount(errorCount, "page")} could not be read.`,
    !isComplete && `Stopped after ${rows.length} of ${formatCount(pageCount, "page")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function formatOutputNote(isTruncated) {
  const { rows, pageCount, isComplete } = result;
  if (isComplete) return isTruncated || pageCount > 1 ? "Shown in part. Copy and Download include the whole file." : "";
  const note = `Copy and Download include only the ${formatCount(rows.length, "finished page")} of ${pageCount}.`;
  return modelInfo.recognizer ? `${note} The PDF is made from all pages.` : note;
}

// Without `fraction`, the bar is indeterminate.
function showProgress(label, fraction) {
  getElement("progress-label").textContent = label;
  if (fraction === undefined) getElement("progress").removeAttribute("value");
  else getElement("progress").value = fraction;
}

// An empty `message` hides the element.
function showMessage(id, message) {
  Object.assign(getElement(id), { textContent: message, hidden: !message });
}

function showError(error) {
  showMessage("error", error.message);
}

function stepPage(step) {
  getElement("page-select").selectedIndex += step;
  render();
}

// navigator.clipboard is missing on plain HTTP, which is how a private cluster is often reached.
function copyOutput() {
  const textArea = Object.assign(document.createElement("textarea"), { value: formatOutput(result.rows) });
  getElement("output-actions").appendChild(textArea).select(); // elsewhere, selecting it would scroll the page
  getElement("copy").textContent = document.execCommand("copy") ? "Copied" : "Blocked by the browser";
  textArea.remove();
  getElement("copy").focus();
}

function downloadJson() {
  saveBlob(new Blob([formatOutput(result.rows, "json")], { type: "application/json" }), ".json");
}

// The same bytes as a request with Accept: text/plain, without recognizing the file again.
function downloadText() {
  saveBlob(new Blob([result.rows.map((row) => `${row.text ?? ""}\n`).join("\f")], { type: "text/plain" }), ".txt");
}

function downloadPdf() {
  runRequest("Making the PDF…", async (signal) => {
    saveBlob(await fetchSearchablePdf(file, result.options, signal), ".searchable.pdf");
  });
}

function saveBlob(blob, suffix) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: file.name.replace(/\.\w+$/, "") + suffix }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000); // some browsers read it asynchronously
}

const addListener = (id, type, listener) => getElement(id).addEventListener(type, listener);

addListener("choose", "click", () => getElement("file").click());
addListener("file", "change", ({ target }) => {
  openFile(target.files[0]);
  target.value = ""; // so that the same file can be selected again
});
addListener("threshold", "input", render);
addListener("threshold", "change", () => updateResult(THRESHOLD_DEBOUNCE_MS));
addListener("lines", "change", () => updateResult(0));
addListener("cancel", "click", () => abortController?.abort());
addListener("page-select", "change", render);
addListener("previous-page", "click", () => stepPage(-1));
addListener("next-page", "click", () => stepPage(1));
addListener("format", "change", render);
addListener("copy", "click", copyOutput);
addListener("download-json", "click", downloadJson);
addListener("download-text", "click", downloadText);
addListener("download-pdf", "click", downloadPdf);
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
