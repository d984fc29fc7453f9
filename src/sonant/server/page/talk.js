// The Talk view: a hands-free conversation over the Realtime socket.

import { $, call, reporting, showProblem } from "./api.js";

const RATE = 24000;
// Playback starts this far ahead, so that an uneven stream does not break up.
const LEAD_S = 0.16;

let current = null; // the call that is open or opening
let chosenModel = () => null;

class Call {
  #context = new AudioContext();
  #microphone = null;
  #socket = null;
  #lines = new Map(); // by item id
  #playing = []; // each chunk that has not ended: its source, its item, and its place in that
  #received = { id: null, seconds: 0 };

  async open() {
    if (!navigator.mediaDevices) throw new Error("A browser records only on localhost or HTTPS.");
    const session = { model: chosenModel(), instructions: $("instructions").value };
    const options = { method: "POST", body: JSON.stringify({ session }) };
    const audio = { echoCancellation: true, noiseSuppression: true, channelCount: 1 };
    this.#microphone = await navigator.mediaDevices.getUserMedia({ audio }).catch(() => {
      throw new Error("The microphone cannot be used. Allow this page to record.");
    });
    if (current !== this) return this.close();
    const secret = (await (await call("v1/realtime/client_secrets", options)).json()).value;
    await this.#context.audioWorklet.addModule("page/capture.js");
    if (current !== this) return;

    const url = new URL("v1/realtime", location.href.replace(/^http/, "ws"));
    this.#socket = new WebSocket(url, ["realtime", `openai-insecure-api-key.${secret}`]);
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = () => hangUp("The connection closed.");
    const capture = new AudioWorkletNode(this.#context, "capture", { numberOfOutputs: 0 });
    capture.port.onmessage = ({ data }) => {
      const audio = btoa(String.fromCharCode(...new Uint8Array(data.buffer)));
      this.#send("input_audio_buffer.append", { audio });
    };
    this.#context.createMediaStreamSource(this.#microphone).connect(capture);
  }

  close() {
    if (this.#socket) this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket?.close();
    this.#microphone?.getTracks().forEach((track) => track.stop());
    if (this.#context.state !== "closed") this.#context.close();
  }

  #send(type, fields) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  #receive(event) {
    const line = this.#lines.get(event.item_id);
    switch (event.type) {
      case "session.created":
        return showState("Listening");
      case "input_audio_buffer.speech_started":
        this.#interrupt();
        return showState("Hearing you");
      case "input_audio_buffer.speech_stopped":
        return showState("Thinking");
      case "conversation.item.added":
        return this.#addLine(event.item);
      case "conversation.item.input_audio_transcription.completed":
        return line.replaceChildren(event.transcript);
      case "response.output_audio_transcript.delta":
        line.append(event.delta);
        return line.scrollIntoView({ block: "nearest" });
      case "response.output_audio.delta":
        return this.#play(event);
      case "response.done":
        if (event.response.status !== "cancelled" && !this.#playing.length) showState("Listening");
        return showProblem("problem", event.response.status_details?.error?.message);
      case "error":
        return showProblem("problem", event.error.message);
    }
  }

  #addLine({ id, role }) {
    const line = Object.assign(document.createElement("p"), { className: role, dir: "auto" });
    this.#lines.set(id, line);
    $("turns").append(line);
    line.scrollIntoView({ block: "nearest" });
  }

  #play({ item_id: id, delta }) {
    const samples = new Int16Array(Uint8Array.from(atob(delta), (byte) => byte.charCodeAt(0)).buffer);
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    if (this.#received.id !== id) this.#received = { id, seconds: 0 };
    const [now, last] = [this.#context.currentTime, this.#playing.at(-1)];
    const at = last && last.end > now ? last.end : now + LEAD_S;
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const chunk = { source, id, at, end: at + buffer.duration, offset: this.#received.seconds };
    this.#received.seconds += buffer.duration;
    this.#playing.push(chunk);
    source.onended = () => {
      this.#playing = this.#playing.filter((other) => other !== chunk);
      if (!this.#playing.length && current === this) showState("Listening");
    };
    source.connect(this.#context.destination);
    source.start(at);
    showState("Speaking");
  }

  // The server stops the reply by itself, but only the page knows how much of it was heard.
  #interrupt() {
    const [first] = this.#playing;
    for (const { source } of this.#playing.splice(0)) Object.assign(source, { onended: null }).stop();
    if (!first) return;
    const heard = first.offset + Math.max(this.#context.currentTime - first.at, 0);
    const audio_end_ms = Math.round(1000 * Math.min(heard, this.#received.seconds));
    this.#send("conversation.item.truncate", { item_id: first.id, content_index: 0, audio_end_ms });
    this.#lines.get(first.id).classList.add("cut");
  }
}

function showState(text) {
  if ($("talk-state").textContent !== text) $("talk-state").textContent = text;
  $("call").textContent = current ? "Hang up" : "Start talking";
  $("instructions").disabled = Boolean(current);
}

function hangUp(problem) {
  current?.close();
  current = null;
  showState("");
  if (problem) showProblem("problem", problem);
}

async function startOrHangUp() {
  if (current) return hangUp();
  const opening = (current = new Call());
  $("turns").replaceChildren();
  showState("Connecting");
  await opening.open().catch((error) => current === opening && hangUp(error.message));
}

function show(talking) {
  if (!talking) hangUp();
  document.body.classList.toggle("talking", talking);
  $("view-talk").ariaPressed = talking;
  $("view-speak").ariaPressed = !talking;
}

// `model` gives the name of a model that listens, if the server has one.
export function offerTalk(model) {
  chosenModel = model;
  $("views").hidden = !model();
  if (!model()) show(false);
}

$("view-talk").onclick = () => show(true);
$("view-speak").onclick = () => show(false);
$("call").onclick = reporting("problem", startOrHangUp);
