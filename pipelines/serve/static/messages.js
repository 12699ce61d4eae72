// The wording of counts, errors and warnings. No DOM access.

const WARNING_MESSAGES = {
  unsupported_script: "The recognizer does not support the script of this page, so its text is unreliable.",
  low_text_score: "The recognizer's confidence is low on this page, so its text is unreliable.",
};

/** Returns "1 word" or "1,200 words". */
export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Returns the message for an error row or an error response. `limits` are those of GET /v1/model, if it has loaded.
 * The API's own messages are for programmers: many name a setting or quote a decoder.
 */
export function formatError({ error, error_code: errorCode, page }, limits) {
  if (!limits) return error;
  const subject = Number.isInteger(page) ? "page" : "file";
  const messages = {
    corrupt: `This ${subject} is corrupt or incomplete.`,
    too_many_bytes: "The result is too large for this server. Split the file into smaller ones.",
    too_many_pixels: `The page is too large. This server accepts up to ${limits.max_pixels / 1e6} megapixels.`,
    too_many_pages: `The file is too long. This server accepts up to ${formatCount(limits.max_pages, "page")}.`,
    timeout: `The file took more than ${formatCount(limits.timeout_s, "second")}. Split it into smaller ones.`,
    recognizer_failed: `The text of this ${subject} could not be recognized.`,
    upload_stalled: "The upload stalled. Check the connection and try again.",
    overloaded: "The server is busy. Try again in a moment.",
    unavailable: "The server could not process the file. Try again in a moment.",
  };
  return messages[errorCode] ?? error;
}

/** Returns the message for a file above `limits.max_bytes`. */
export function formatFileSizeError(limits) {
  return `The file is too large. This server accepts up to ${Number((limits.max_bytes / 2 ** 20).toPrecision(3))} MiB.`;
}

/** Returns the message for the `warning_code` of `row`, or an empty string. */
export function formatWarning(row) {
  return WARNING_MESSAGES[row.warning_code] ?? "";
}
