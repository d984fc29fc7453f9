// Plays 16-bit PCM as it arrives, and draws it.

const RATE = 24000;
const START_DELAY_S = 0.16;
const PEAK_SAMPLES = 240;
const BAR_PIXELS = 5;

export class Player {
  #canvas;
  #onChange;
  #onTime;
  #context;
  #chunks = [];
  #peaks = [];
  #samples = 0;
  #sources = new Set();
  #endsAt = 0;
  #frame = 0;

  // `onTime` gets the second that is being heard, or null in silence.
  constructor(canvas, onChange, onTime) {
    this.#canvas = canvas;
    this.#onChange = onChange;
    this.#onTime = onTime;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
  }

  get seconds() {
    return this.#samples / RATE;
  }

  get playing() {
    return this.#sources.size > 0;
  }

  // Call this from a click, since browsers allow sound only after one.
  unlock() {
    this.#context ??= new AudioContext({ sampleRate: RATE });
    this.#context.resume();
  }

  clear() {
    [this.#chunks, this.#peaks, this.#samples] = [[], [], 0];
    this.stop();
  }

  add(bytes) {
    const chunk = new Int16Array(bytes.buffer);
    for (const sample of chunk) {
      const block = Math.floor(this.#samples++ / PEAK_SAMPLES);
      this.#peaks[block] = Math.max(this.#peaks[block] ?? 0, Math.abs(sample));
    }
    this.#chunks.push(chunk);
    this.#schedule(chunk);
  }

  playFrom(second) {
    this.stop();
    let skipped = Math.floor(second * RATE);
    for (const chunk of this.#chunks) {
      this.#schedule(chunk.subarray(Math.max(skipped, 0)));
      skipped -= chunk.length;
    }
  }

  stop() {
    for (const source of this.#sources) source.stop();
    this.#sources.clear();
    this.#endsAt = 0;
    this.#draw();
    this.#onChange();
  }

  wav() {
    const size = 2 * this.#samples;
    const format = new Uint32Array([16, 0x10001, RATE, 2 * RATE, 0x100002]);
    const header = ["RIFF", Uint32Array.of(size + 36), "WAVEfmt ", format, "data"];
    return new Blob([...header, Uint32Array.of(size), ...this.#chunks], { type: "audio/wav" });
  }

  #schedule(chunk) {
    if (!chunk.length) return;
    const context = this.#context;
    const buffer = context.createBuffer(1, chunk.length, RATE);
    buffer.copyToChannel(Float32Array.from(chunk, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.onended = () => this.#sources.delete(source) && this.#onChange();
    // Starting on a whole sample keeps the joins free of clicks.
    const soonest = Math.ceil((context.currentTime + START_DELAY_S) * RATE) / RATE;
    const startsAt = this.#endsAt > context.currentTime ? this.#endsAt : soonest;
    source.start(startsAt);
    this.#endsAt = startsAt + buffer.duration;
    this.#sources.add(source);
    if (this.#sources.size === 1) this.#animate();
    this.#onChange();
  }

  #animate() {
    this.#draw();
    cancelAnimationFrame(this.#frame);
    if (this.playing) this.#frame = requestAnimationFrame(() => this.#animate());
  }

  #draw() {
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    const { color, borderTopColor } = getComputedStyle(canvas);
    const left = this.playing ? this.#endsAt - this.#context.currentTime : 0;
    const heard = this.#samples ? 1 - left / this.seconds : 0;
    this.#onTime(this.playing ? this.seconds - left : null);
    const levels = this.#levels(Math.floor(width / BAR_PIXELS));
    pen.scale(devicePixelRatio, devicePixelRatio);
    levels.forEach((level, bar) => {
      const tall = Math.max(3, level * height);
      pen.fillStyle = bar < heard * levels.length ? color : borderTopColor;
      pen.beginPath();
      pen.roundRect(bar * BAR_PIXELS, (height - tall) / 2, 3, tall, 1.5);
      pen.fill();
    });
  }

  #levels(bars) {
    const step = this.#peaks.length / bars;
    const peaks = Array.from({ length: bars }, (_, bar) =>
      Math.max(0, ...this.#peaks.slice(Math.floor(bar * step), Math.ceil((bar + 1) * step))),
    );
    const loudest = Math.max(3000, ...peaks);
    return peaks.map((peak) => peak / loudest);
  }
}
