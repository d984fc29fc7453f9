import { $, call, events, network, reporting, showProblem } from "./api.js";
import { setUpCloner } from "./cloner.js";
import { Player } from "./player.js";
import { offerTalk } from "./talk.js";
import { Words } from "./words.js";

const CHECK_EVERY_MS = { ready: 5000, other: 1000 };
const STATUS_TEXTS = { loading: "Loading the model", draining: "Stopping", stopped: "Stopping", down: "Not reachable" };

const words = new Words($("words"), (second) => player.playFrom(second));
const player = new Player($("wave"), render, (second) => words.mark(second));
let status = "connecting";
let health = null; // the last that said "ready"
let nextCheck = 0;
let voices = [];
let request = null; // the AbortController of the reply that is arriving
let speedChosen = false; // Until then the speed is the server's, or the voice's.

const chosenModel = () => health?.models.find(({ name }) => name === $("model").value);
const chosenVoice = () => voices.find(({ id }) => id === $("voice").value);

function render() {
  const [model, busy] = [chosenModel(), Boolean(request || player.playing)];
  const ready = status === "ready";
  const device = model?.device.toUpperCase();
  setText("status", ready ? `${model.name} · ${device}` : (STATUS_TEXTS[status] ?? "Connecting"));
  $("status").className = `badge ${status}`;
  if (!speedChosen) showSpeed(chosenVoice()?.speed ?? model?.speed ?? 1);
  const characters = [...$("text").value].length.toLocaleString("en");
  const longest = health?.server.max_characters.toLocaleString("en");
  setText("count", health ? `${characters} / ${longest}` : "");
  setText("speed-shown", `${Number($("speed").value).toFixed(2).replace(/0$/, "")}×`);
  setText("speak", busy ? "Stop" : "Speak");
  $("speak").disabled = !busy && !ready;
  $("speak").formNoValidate = busy;
  setText("length", player.seconds ? `${player.seconds.toFixed(1)} s` : "–");
  $("replay").disabled = $("download").disabled = Boolean(request) || !player.seconds;
  $("clone").hidden = model?.clones === false;
  $("remove").hidden = !chosenVoice()?.stored;
}

// A screen reader announces a status again whenever its text is replaced.
function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function showSpeed(speed) {
  const [min, max] = [Math.min(speed, 0.5), Math.max(speed, 2)];
  Object.assign($("speed"), { min, max, value: speed });
}

function setOptions(id, options, wanted = $(id).value) {
  $(id).replaceChildren(...options);
  $(id).selectedIndex = Math.max(0, options.findIndex(({ value }) => value === wanted));
}

async function checkServer() {
  try {
    const signal = AbortSignal.timeout(CHECK_EVERY_MS.ready);
    const answer = await (await fetch("health", { signal })).json();
    if (answer.ready && status !== "ready") await describeServer(answer);
    status = answer.status;
  } catch {
    status = "down";
  }
  clearTimeout(nextCheck);
  nextCheck = setTimeout(checkServer, CHECK_EVERY_MS[status] ?? CHECK_EVERY_MS.other);
  render();
}

// A server that comes back may have been started with other models.
async function describeServer(answer) {
  health = answer;
  const models = health.models.map(({ name }) => new Option(name));
  setOptions("model", models, chosenModel()?.name ?? health.server.model);
  $("model").parentElement.hidden = models.length < 2;
  $("key").parentElement.hidden = !health.server.needs_key;
  offerTalk(() => [chosenModel(), ...health.models].find(({ listens }) => listens)?.name);
  await describeModel();
  showProblem("problem");
}

async function describeModel() {
  const model = chosenModel();
  const names = new Intl.DisplayNames(["en"], { type: "language" });
  const languages = model.languages.map((code) => new Option(names.of(code), code));
  setOptions("language", [new Option("Default", ""), ...languages]);
  $("language").parentElement.hidden = languages.length < 2;
  $("style").parentElement.hidden = !model.instructions;
  await listVoices();
}

async function listVoices(wanted) {
  const model = $("model").value;
  const listed = await (await call(`v1/audio/voices?${new URLSearchParams({ model })}`)).json();
  if (model !== $("model").value) return;
  voices = listed.voices;
  const options = voices.map(({ id, name }) => new Option(name, id));
  setOptions("voice", [new Option("Default", ""), ...options], wanted);
  render();
}

async function speakOrStop() {
  if (request || player.playing) {
    request?.abort();
    player.stop();
    return;
  }
  request = new AbortController();
  player.unlock();
  render();
  try {
    await speak($("text").value, request.signal);
  } finally {
    request = null;
    render();
  }
}

async function speak(input, signal) {
  const body = JSON.stringify({
    input,
    model: $("model").value,
    voice: $("voice").value || null,
    language: $("language").value || null,
    instructions: $("style").value || null,
    speed: speedChosen ? Number($("speed").value) : null,
    response_format: "pcm",
    stream_format: "sse",
    word_timings: true,
  });
  const askedAt = performance.now();
  const reply = await call("v1/audio/speech", { method: "POST", body, signal });
  // The server answers only once it has audio, so the last result is kept until now.
  player.clear();
  words.reset(input);
  setText("first-audio", `${Math.round(performance.now() - askedAt)} ms`);
  setText("pace", "–");
  for await (const event of events(reply)) {
    signal.throwIfAborted();
    if (event.audio) player.add(Uint8Array.from(atob(event.audio), (byte) => byte.charCodeAt(0)));
    if (event.words) words.add(event.words);
    if (event.type === "speech.audio.done") {
      const pace = (1000 * player.seconds) / (performance.now() - askedAt);
      return setText("pace", `${pace.toFixed(1)}× real time`);
    }
  }
  signal.throwIfAborted();
  checkServer();
  throw new Error("The reply broke off, so this audio is incomplete.");
}

function download() {
  const href = URL.createObjectURL(player.wav());
  Object.assign(document.createElement("a"), { href, download: "speech.wav" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function removeVoice() {
  const name = $("voice").value;
  if (!confirm(`Delete the voice “${name}”?`)) return;
  await call(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
  await listVoices();
}

$("base").textContent = new URL("v1", location.href);
$("composer").onsubmit = reporting("problem", speakOrStop);
$("composer").oninput = ({ target }) => {
  speedChosen ||= target === $("speed");
  showProblem("problem");
  render();
};
$("model").onchange = reporting("problem", describeModel);
$("text").onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) $("speak").click();
};
$("wave").onclick = ({ offsetX }) =>
  player.playFrom((player.seconds * offsetX) / $("wave").clientWidth);
$("replay").onclick = () => player.playFrom(0);
$("download").onclick = download;
$("remove").onclick = reporting("problem", removeVoice);
network.addEventListener("unreachable", () => {
  status = "down";
  render();
});
setUpCloner((id) => {
  showProblem("problem");
  return listVoices(id);
});
checkServer();
