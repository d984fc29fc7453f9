import { Player } from "./player.js";

const LONGEST_RECORDING_MS = 30_000;

const $ = (id) => document.getElementById(id);
const player = new Player($("wave"), showState);
let request = null; // the AbortController of the reply that is arriving
let recorder = null;
let clip = null;
let longestText = 0;

async function call(path, options = {}) {
  const key = $("key").value.trim();
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const reply = await fetch(path, { ...options, headers });
  if (reply.ok) return reply;
  if (reply.status === 401) throw new Error("Enter this server's API key first.");
  const body = await reply.json().catch(() => ({}));
  throw new Error(body.error?.message ?? `The server answered ${reply.status}.`);
}

// An event handler that shows its failure in the element `id`.
function reporting(id, action) {
  return async (event) => {
    event.preventDefault();
    $(id).hidden = true;
    try {
      await action();
    } catch (error) {
      if (error.name === "AbortError") return;
      $(id).textContent = error.message;
      $(id).hidden = false;
    }
  };
}

async function connect() {
  const health = await fetch("health").then((reply) => reply.json()).catch(() => ({}));
  if (!health.ready) {
    $("model").textContent = health.status === "loading" ? "Loading the model" : "Not reachable";
    setTimeout(connect, 1000);
    return;
  }
  const { server } = health;
  const names = new Intl.DisplayNames(["en"], { type: "language" });
  const languages = server.languages.map((code) => new Option(names.of(code), code));
  $("language").replaceChildren(new Option("Default", ""), ...languages);
  $("language").parentElement.hidden = languages.length < 2;
  $("style").parentElement.hidden = !server.instructions;
  $("key").parentElement.hidden = !server.needs_key;
  longestText = server.max_characters;
  await listVoices();
  $("model").textContent = [server.model, server.device.toUpperCase()].join(" · ");
  $("model").classList.add("ready");
  $("speak").disabled = false;
}

async function listVoices(chosen = "") {
  const { voices } = await (await call("v1/audio/voices")).json();
  const options = voices.map(({ id, name, stored }) => {
    const option = new Option(name, id);
    option.toggleAttribute("data-stored", stored);
    return option;
  });
  $("voice").replaceChildren(new Option("Default", ""), ...options);
  $("voice").value = chosen;
  showState();
}

function showState() {
  const characters = [...$("text").value].length.toLocaleString("en");
  $("count").textContent = longestText ? `${characters} / ${longestText.toLocaleString("en")}` : "";
  $("speed-shown").value = `${Number($("speed").value).toFixed(1)}×`;
  $("speak").textContent = request || player.playing ? "Stop" : "Speak";
  $("length").textContent = player.seconds ? `${player.seconds.toFixed(1)} s` : "–";
  $("replay").disabled = $("download").disabled = Boolean(request) || !player.seconds;
  $("remove").hidden = !$("voice").selectedOptions[0]?.hasAttribute("data-stored");
}

async function speakOrStop() {
  if (request || player.playing) {
    request?.abort();
    player.stop();
    return;
  }
  request = new AbortController();
  $("first-audio").textContent = $("pace").textContent = "–";
  player.clear();
  try {
    await speak(request.signal);
  } finally {
    request = null;
    showState();
  }
}

async function speak(signal) {
  const body = JSON.stringify({
    input: $("text").value,
    voice: $("voice").value || null,
    language: $("language").value || null,
    instructions: $("style").value || null,
    speed: Number($("speed").value),
    response_format: "pcm",
  });
  const askedAt = performance.now();
  const reader = (await call("v1/audio/speech", { method: "POST", body, signal })).body.getReader();
  $("first-audio").textContent = `${Math.round(performance.now() - askedAt)} ms`;
  try {
    for (let part; !(part = await reader.read()).done; ) player.add(part.value);
  } catch (error) {
    throw signal.aborted ? error : new Error("The reply broke off, so this audio is incomplete.");
  }
  const pace = (1000 * player.seconds) / (performance.now() - askedAt);
  $("pace").textContent = `${pace.toFixed(1)}× real time`;
}

function download() {
  const href = URL.createObjectURL(player.wav());
  Object.assign(document.createElement("a"), { href, download: "speech.wav" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function useClip(blob) {
  clip = blob;
  URL.revokeObjectURL($("preview").src);
  if (blob) $("preview").src = URL.createObjectURL(blob);
  else $("preview").pause();
  $("preview").hidden = $("save").disabled = !blob;
}

async function recordOrStop() {
  if (recorder) return recorder.stop();
  if (!navigator.mediaDevices) throw new Error("The microphone needs HTTPS or localhost.");
  // A clone copies whatever these filters do to a voice.
  const audio = { echoCancellation: false, noiseSuppression: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio });
  const timer = setTimeout(recordOrStop, LONGEST_RECORDING_MS);
  useClip(null);
  recorder = new MediaRecorder(microphone);
  recorder.ondataavailable = ({ data }) => useClip($("cloner").open ? data : null);
  recorder.onstart = recorder.onstop = ({ type }) => {
    $("record").classList.toggle("recording", type === "start");
    $("record").textContent = type === "start" ? "Stop recording" : "Record";
    if (type === "start") return;
    clearTimeout(timer);
    microphone.getTracks().forEach((track) => track.stop());
    recorder = null;
  };
  recorder.start();
}

async function saveVoice() {
  const body = new FormData();
  body.set("name", $("name").value);
  body.set("ref_text", $("transcript").value);
  body.set("audio_sample", clip);
  const { id } = await (await call("v1/audio/voices", { method: "POST", body })).json();
  await listVoices(id);
  $("clone-form").reset();
  useClip(null);
  $("cloner").close();
}

async function removeVoice() {
  const name = $("voice").value;
  if (!confirm(`Delete the voice “${name}”?`)) return;
  await call(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
  await listVoices();
}

$("base").textContent = new URL("v1", location.href);
$("composer").onsubmit = reporting("problem", speakOrStop);
$("composer").oninput = showState;
$("text").onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) $("speak").click();
};
$("wave").onclick = ({ offsetX }) => player.playFrom(offsetX / $("wave").clientWidth);
$("replay").onclick = () => player.playFrom(0);
$("download").onclick = download;
$("remove").onclick = reporting("problem", removeVoice);
$("clone").onclick = () => $("cloner").showModal();
$("close").onclick = () => $("cloner").close();
$("cloner").onclose = () => {
  recorder?.stop();
  $("preview").pause();
};
$("choose").onclick = () => $("file").click();
$("file").onchange = () => useClip($("file").files[0] ?? clip);
$("record").onclick = reporting("clone-problem", recordOrStop);
$("clone-form").onsubmit = reporting("clone-problem", saveVoice);
connect();
