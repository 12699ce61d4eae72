// Displays one page: its image, its boxes and the zoom controls.

import { delayRequest, renderPage } from "./api.js";
import { Viewport, ZOOM_STEP } from "./viewport.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const RENDER_DELAYS_MS = [0, 1000, 4000]; // before each attempt to load the full resolution

const getElement = (id) => document.getElementById(id);

export class PageView {
  #viewport;
  #file = null;
  #image = null; // the displayed PageImage
  #renderController = null; // set while the displayed page's full resolution is being loaded

  constructor() {
    const viewport = new Viewport(getElement("canvas"), getElement("page"), () => this.#handleViewChange());
    this.#viewport = viewport;
    getElement("zoom-in").addEventListener("click", () => viewport.zoomTo(viewport.scale * ZOOM_STEP));
    getElement("zoom-out").addEventListener("click", () => viewport.zoomTo(viewport.scale / ZOOM_STEP));
    getElement("zoom-level").addEventListener("click", () => viewport.zoomTo(1));
    getElement("zoom-fit").addEventListener("click", () => viewport.fit());
    getElement("show-boxes").addEventListener("change", ({ target }) => {
      getElement("boxes").toggleAttribute("hidden", !target.checked);
    });
  }

  /** Shows `row`, a page of `file`, over `image`, which is undefined for an error row. */
  showPage(file, row, image) {
    getElement("canvas").toggleAttribute("hidden", !image);
    getElement("boxes").replaceChildren(...row.detections.map(createPolygon));
    if (image === this.#image) return;
    this.#renderController?.abort();
    getElement("image-error").hidden = true;
    const isNewFile = file !== this.#file;
    [this.#file, this.#image, this.#renderController] = [file, image, null];
    if (!image) return;
    getElement("page-image").setAttribute("width", row.width);
    getElement("page-image").setAttribute("height", row.height);
    getElement("page-image").setAttribute("href", image.url);
    this.#viewport.setPageSize(row.width, row.height, { keepView: !isNewFile });
  }

  #handleViewChange() {
    const { scale } = this.#viewport;
    getElement("zoom-level").textContent = `${Math.round(scale * 100)}%`;
    // In screen pixels, and thinner when zoomed far out, where outlines would cover the text.
    getElement("boxes").setAttribute("stroke-width", Math.min(1, 0.2 + 2 * scale));
    const image = this.#image;
    if (image?.isBlurredAt(scale) && !this.#renderController) this.#loadFullResolution(image);
  }

  async #loadFullResolution(image) {
    const { signal } = (this.#renderController = new AbortController());
    for (const delayMs of RENDER_DELAYS_MS) {
      try {
        await delayRequest(delayMs, signal);
        await image.replaceWithFullResolution(await renderPage(this.#file, image.pageIndex, signal));
        if (image !== this.#image) return;
        getElement("page-image").setAttribute("href", image.url);
        getElement("image-error").hidden = true;
        break;
      } catch (error) {
        if (signal.aborted) return;
        const textContent = `Cannot load the full resolution. ${error.message}`;
        Object.assign(getElement("image-error"), { textContent, hidden: false });
      }
    }
    this.#renderController = null; // after a failure, the next zoom or pan tries again
  }
}

/** The JPEG of one page: its preview at first, and its full resolution once that is needed. */
export class PageImage {
  #resolution = 1; // image pixels per page pixel

  /** Returns the image for the `preview` of `row`. */
  static async fromPreview(row) {
    const bytes = Uint8Array.from(atob(row.preview), (character) => character.charCodeAt(0));
    const image = Object.assign(new PageImage(), { pageIndex: row.page });
    image.#resolution = (await image.#load(new Blob([bytes], { type: "image/jpeg" }))) / row.width;
    return image;
  }

  /** Returns whether the full resolution would look sharper at `scale` screen pixels per page pixel. */
  isBlurredAt(scale) {
    return this.#resolution < Math.min(1, scale);
  }

  async replaceWithFullResolution(jpeg) {
    await this.#load(jpeg);
    this.#resolution = 1;
  }

  /** Frees the JPEG. */
  release() {
    URL.revokeObjectURL(this.url);
  }

  // Returns the width of the JPEG.
  async #load(jpeg) {
    const element = new Image();
    await new Promise((resolve, reject) => {
      element.onload = resolve;
      element.onerror = () => reject(new Error("The browser cannot display the page."));
      element.src = URL.createObjectURL(jpeg);
    });
    this.release();
    this.url = element.src;
    return element.naturalWidth;
  }
}

function createPolygon({ quad, score, line, text }) {
  const polygon = document.createElementNS(SVG_NAMESPACE, "polygon");
  polygon.setAttribute("points", quad.join(" "));
  const tooltip = polygon.appendChild(document.createElementNS(SVG_NAMESPACE, "title"));
  tooltip.textContent = `${text ? `${text}\n` : ""}score ${score.toFixed(2)}, line ${line}`;
  return polygon;
}
