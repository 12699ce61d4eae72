// Requests to the endpoint. Each function throws an Error whose message can be shown to the user.

import { formatError, formatFileSizeError } from "./messages.js";

let modelInfo = null;

function throwConnectionError() {
  throw new Error("The connection to the server failed.");
}

async function sendRequest(path, init) {
  const response = await fetch(path, init).catch(throwConnectionError);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  if (body?.error) throw new Error(formatError(body, modelInfo?.limits));
  throw new Error(`The server returned status ${response.status}. Try again in a moment.`);
}

function uploadFile(path, file, parameters, init) {
  if (file.size > modelInfo.limits.max_bytes) throw new Error(formatFileSizeError(modelInfo.limits));
  const body = new FormData();
  body.append("file", file);
  return sendRequest(`${path}?${new URLSearchParams(parameters)}`, { method: "POST", body, ...init });
}

async function* readLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (;;) {
    const { done, value } = await reader.read().catch(throwConnectionError);
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    yield* lines;
  }
}

/** Returns the body of GET /v1/model. It must have resolved before a file is sent. */
export async function getModelInfo() {
  return (modelInfo = await (await sendRequest("v1/model")).json());
}

/** Yields {row, pageCount} for each page of `file` as soon as the server has processed it. */
export async function* detectPages(file, options, signal) {
  const response = await uploadFile("v1/detect", file, options, { signal, headers: { Accept: "application/x-ndjson" } });
  const pageCount = Number(response.headers.get("East-Page-Count"));
  for await (const line of readLines(response)) yield { row: JSON.parse(line), pageCount };
}

/** Returns one page of `file` at full resolution, as a JPEG Blob. Browsers cannot decode PDF, TIFF or HEIC. */
export async function renderPage(file, pageIndex, signal) {
  return (await uploadFile("v1/render", file, { page: pageIndex }, { signal })).blob().catch(throwConnectionError);
}

/** Returns all pages of `file` as a searchable PDF, in a Blob. */
export async function fetchSearchablePdf(file, options, signal) {
  const response = await uploadFile("v1/detect", file, options, { signal, headers: { Accept: "application/pdf" } });
  return response.blob().catch(throwConnectionError);
}

/** Resolves after `delayMs`, or rejects then if `signal` has been aborted. */
export async function delayRequest(delayMs, signal) {
  await new Promise((resolve) => setTimeout(resolve, delayMs));
  signal.throwIfAborted();
}
