// An audio worklet that posts the microphone's samples, 20 ms at a time, as 16-bit PCM at 24 kHz.

const RATE = 24000;
const CHUNK = RATE / 50;

class Capture extends AudioWorkletProcessor {
  #chunk = new Int16Array(CHUNK);
  #filled = 0;
  #sum = 0; // of the input that the next sample covers
  #covered = 0;

  // Firefox records only at the device's own rate, so each output averages its span of the input.
  process([[samples = []]]) {
    const span = sampleRate / RATE;
    for (const sample of samples) {
      let left = 1;
      while (this.#covered + left >= span) {
        const taken = span - this.#covered;
        this.#add((this.#sum + taken * sample) / span);
        [this.#sum, this.#covered, left] = [0, 0, left - taken];
      }
      this.#sum += left * sample;
      this.#covered += left;
    }
    return true;
  }

  #add(sample) {
    this.#chunk[this.#filled++] = 32767 * Math.max(-1, Math.min(1, sample));
    if (this.#filled < CHUNK) return;
    this.port.postMessage(this.#chunk.slice());
    this.#filled = 0;
  }
}

registerProcessor("capture", Capture);
