// Requests to the endpoint. Each function throws an Error whose message can be shown to the user.

const CONNECTION_ERROR = "The connection to the server failed.";

async function sendRequest(path, init) {
  const response = await fetch(path, init).catch(() => {
    throw new Error(CONNECTION_ERROR);
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Error(body?.error ?? `The server returned status ${response.status}. Try again in a moment.`);
}

function uploadFile(path, file, parameters, init) {
  const body = new FormData();
  body.append("file", file);
  return sendRequest(`${path}?${new URLSearchParams(parameters)}`, { method: "POST", body, ...init });
}

async function* readLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => {
      throw new Error(CONNECTION_ERROR);
    });
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    yield* lines;
  }
}

/** Returns the body of GET /v1/model. */
export async function getModelInfo() {
  return (await sendRequest("v1/model")).json();
}

/** Yields {row, pageCount} for each page of `file` as soon as the server has processed it. */
export async function* detectPages(file, options, signal) {
  const response = await uploadFile("v1/detect", file, options, { signal, headers: { Accept: "application/x-ndjson" } });
  const pageCount = Number(response.headers.get("East-Page-Count"));
  for await (const line of readLines(response)) yield { row: JSON.parse(line), pageCount };
}

/** Returns one page of `file` at full resolution, as a JPEG Blob. Browsers cannot decode PDF, TIFF or HEIC. */
export async function renderPage(file, pageIndex, signal) {
  return (await uploadFile("v1/render", file, { page: pageIndex }, { signal })).blob();
}
