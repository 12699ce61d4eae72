// Zoom and pan of an SVG group by wheel, drag, pinch, double click and keyboard.

export const ZOOM_STEP = 1.5;
const MAX_SCALE = 8; // screen pixels per page pixel
const MAX_FIT_SCALE = 2;
const KEY_PAN_PX = 80;
const WHEEL_LINE_PX = 30;

const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

export class Viewport {
  /** Screen pixels per page pixel. */
  scale = 1;
  #svg;
  #content;
  #onChange;
  #pageSize = { width: 1, height: 1 };
  #offset = { x: 0, y: 0 }; // of the page's top left corner, in screen pixels
  #isFitted = true;
  #pointers = new Map(); // position by pointer ID

  /** Transforms `content`, a group in `svg` that uses page pixels, and calls `onChange` after each change. */
  constructor(svg, content, onChange) {
    [this.#svg, this.#content, this.#onChange] = [svg, content, onChange];
    svg.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    svg.addEventListener("dblclick", (event) => this.zoomTo(this.scale * 2, this.#getPosition(event)));
    svg.addEventListener("keydown", (event) => this.#handleKey(event));
    svg.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    svg.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    svg.addEventListener("lostpointercapture", (event) => this.#pointers.delete(event.pointerId));
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.zoomTo(this.scale))).observe(svg);
  }

  /** Sets the size of the page and fits it, unless `keepView` is set and the size is unchanged. */
  setPageSize(width, height, { keepView }) {
    const isUnchanged = width === this.#pageSize.width && height === this.#pageSize.height;
    this.#pageSize = { width, height };
    if (keepView && isUnchanged && !this.#isFitted) this.zoomTo(this.scale);
    else this.fit();
  }

  /** Shows the whole page. */
  fit() {
    this.zoomTo(this.#getFitScale());
  }

  /** Sets the scale, keeping the page point under `anchor` (screen pixels; by default the center) in place. */
  zoomTo(requestedScale, anchor = { x: this.#svg.clientWidth / 2, y: this.#svg.clientHeight / 2 }) {
    const fitScale = this.#getFitScale();
    if (!fitScale) return; // hidden
    const scale = clamp(requestedScale, Math.min(1, fitScale), MAX_SCALE);
    const growth = scale / this.scale - 1;
    [this.scale, this.#isFitted] = [scale, scale === fitScale];
    this.#panBy((this.#offset.x - anchor.x) * growth, (this.#offset.y - anchor.y) * growth);
  }

  #getFitScale() {
    const { width, height } = this.#pageSize;
    return Math.min(MAX_FIT_SCALE, this.#svg.clientWidth / width, this.#svg.clientHeight / height);
  }

  // Along an axis where the page fits, it is centered; along the other, its edges stay outside the view.
  #panBy(deltaX, deltaY) {
    const constrain = (offset, freeSpace) => (freeSpace >= 0 ? freeSpace / 2 : clamp(offset, freeSpace, 0));
    const x = constrain(this.#offset.x + deltaX, this.#svg.clientWidth - this.#pageSize.width * this.scale);
    const y = constrain(this.#offset.y + deltaY, this.#svg.clientHeight - this.#pageSize.height * this.scale);
    this.#offset = { x, y };
    this.#content.setAttribute("transform", `translate(${x} ${y}) scale(${this.scale})`);
    this.#onChange();
  }

  #getPosition(event) {
    const { left, top } = this.#svg.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  #handleWheel(event) {
    event.preventDefault();
    const deltaPx = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_LINE_PX);
    const rate = event.ctrlKey ? 0.01 : 0.003; // a touchpad pinch arrives as small steps with ctrlKey set
    this.zoomTo(this.scale * Math.exp(-deltaPx * rate), this.#getPosition(event));
  }

  #handleKey(event) {
    const actions = {
      "+": () => this.zoomTo(this.scale * ZOOM_STEP),
      "=": () => this.zoomTo(this.scale * ZOOM_STEP),
      "-": () => this.zoomTo(this.scale / ZOOM_STEP),
      0: () => this.fit(),
      1: () => this.zoomTo(1),
      ArrowLeft: () => this.#panBy(KEY_PAN_PX, 0),
      ArrowRight: () => this.#panBy(-KEY_PAN_PX, 0),
      ArrowUp: () => this.#panBy(0, KEY_PAN_PX),
      ArrowDown: () => this.#panBy(0, -KEY_PAN_PX),
    };
    if (!(event.key in actions) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  }

  #handlePointerDown(event) {
    if (event.button !== 0) return;
    this.#svg.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, this.#getPosition(event));
  }

  #handlePointerMove(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const current = this.#getPosition(event);
    this.#pointers.set(event.pointerId, current);
    const other = [...this.#pointers.values()].find((position) => position !== current);
    const count = this.#pointers.size;
    this.#panBy((current.x - previous.x) / count, (current.y - previous.y) / count);
    if (!other) return;
    const getDistance = ({ x, y }) => Math.max(1, Math.hypot(x - other.x, y - other.y));
    const midpoint = { x: (current.x + other.x) / 2, y: (current.y + other.y) / 2 };
    this.zoomTo((this.scale * getDistance(current)) / getDistance(previous), midpoint);
  }
}
