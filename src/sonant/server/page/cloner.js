// The dialog that stores a voice, from a file or from the microphone.

import { $, call, reporting, showProblem } from "./api.js";

const LONGEST_RECORDING_MS = 30_000;
const LONGEST_SAVE_MS = 120_000;

let clip = null;
let take = null; // the recording that is wanted, from the click on Record until it ends
let saving = false;

function render() {
  const recording = Boolean(take?.recorder);
  $("record").classList.toggle("recording", recording);
  $("record").textContent = recording ? "Stop recording" : "Record";
  $("preview").hidden = !clip;
  $("save").disabled = !clip || Boolean(take);
  $("save").textContent = saving ? "Saving…" : "Save voice";
  // A save cannot be called back, so nothing may seem to cancel it.
  $("clone-fields").disabled = saving;
  $("cloner").setAttribute("closedby", saving ? "none" : "closerequest");
}

function useClip(blob) {
  const dropped = take;
  [clip, take] = [blob, null];
  dropped?.recorder?.stop();
  $("preview").pause();
  URL.revokeObjectURL($("preview").src);
  if (blob) $("preview").src = URL.createObjectURL(blob);
  render();
}

async function recordOrStop() {
  if (take) return take.recorder?.stop();
  if (!navigator.mediaDevices) throw new Error("The microphone needs HTTPS or localhost.");
  const mine = (take = {});
  let microphone;
  try {
    // A clone copies whatever these filters do to a voice.
    const audio = { echoCancellation: false, noiseSuppression: false };
    microphone = await navigator.mediaDevices.getUserMedia({ audio });
    if (take === mine) await record(mine, microphone);
  } finally {
    microphone?.getTracks().forEach((track) => track.stop());
    if (take === mine) take = null;
    render();
  }
}

async function record(mine, microphone) {
  const recorder = (mine.recorder = new MediaRecorder(microphone));
  const timer = setTimeout(() => recorder.stop(), LONGEST_RECORDING_MS);
  $("preview").pause();
  recorder.start();
  render();
  const { data } = await new Promise((resolve) => (recorder.ondataavailable = resolve));
  clearTimeout(timer);
  if (take === mine) useClip(data);
}

async function save() {
  const body = new FormData();
  body.set("name", $("name").value);
  body.set("ref_text", $("transcript").value);
  body.set("audio_sample", clip);
  saving = true;
  render();
  try {
    const signal = AbortSignal.timeout(LONGEST_SAVE_MS);
    const { id } = await (await call("v1/audio/voices", { method: "POST", body, signal })).json();
    $("cloner").close();
    return id;
  } finally {
    saving = false;
    render();
  }
}

// `onSaved` gets the new voice's id.
export function setUpCloner(onSaved) {
  $("clone").onclick = () => $("cloner").showModal();
  $("close").onclick = () => $("cloner").close();
  $("cloner").oncancel = (event) => saving && event.preventDefault();
  $("cloner").onclose = () => {
    $("clone-form").reset();
    showProblem("clone-problem");
    useClip(null);
  };
  $("clone-form").oninput = () => showProblem("clone-problem");
  $("choose").onclick = () => $("file").click();
  $("file").onchange = () => {
    useClip($("file").files[0] ?? clip);
    $("file").value = ""; // Otherwise the same file could not be chosen again.
  };
  $("record").onclick = reporting("clone-problem", recordOrStop);
  $("clone-form").onsubmit = reporting("clone-problem", async () => onSaved(await save()));
}
