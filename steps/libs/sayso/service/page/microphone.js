// One recording at a time. The microphone is open only while it is being made.

const TICK_MS = 50;
const PAUSE_MS = 1500; // of quiet after speech, which ends a recording
const LONGEST_MS = 20000;
const SPEECH_DB = 15; // above the background
export const SILENT_DB = -70;

// These filters differ between devices and from one moment to the next, and each changes the voice.
const UNPROCESSED = { echoCancellation: false, noiseSuppression: false, autoGainControl: false, channelCount: 1 };

const TROUBLES = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this site, with the icon beside the address or in your browser’s " +
    "settings, and try again.",
  NotFoundError: "No microphone was found. Plug one in, and try again.",
  NotReadableError: "The microphone could not be opened. Close any program that is using it, and try again.",
};

async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers allow the microphone only on localhost or over HTTPS. Start sayso with --certificate.");
  }
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: UNPROCESSED });
  } catch (error) {
    throw new Error(TROUBLES[error.name] ?? `The microphone could not be opened: ${error.message}`);
  }
}

function measureLevelDb(analyser) {
  const samples = new Float32Array(analyser.fftSize);
  analyser.getFloatTimeDomainData(samples);
  const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / samples.length;
  return Math.max(SILENT_DB, 10 * Math.log10(power));
}

function hasFinishedSpeaking(levels) {
  const sorted = [...levels].sort((a, b) => a - b);
  const background = sorted[Math.floor(sorted.length / 5)];
  const peak = sorted.at(-1);
  const recent = levels.slice(-PAUSE_MS / TICK_MS);
  return peak - background > SPEECH_DB && recent.every((level) => level < (peak + 2 * background) / 3);
}

/** A sound file of what is said until a pause, or until `stop` is aborted. `onLevel` hears each level, in dB. */
export async function recordAudio(stop, onLevel) {
  const context = new AudioContext(); // before any waiting, while the browser still counts it as the user's doing
  let stream;
  try {
    stream = await openMicrophone();
    const analyser = context.createAnalyser();
    context.createMediaStreamSource(stream).connect(analyser);
    const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 128000 });
    const file = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
    const levels = [];
    const deadline = performance.now() + LONGEST_MS;
    recorder.start();
    while (recorder.state === "recording" && !stop.aborted && performance.now() < deadline) {
      levels.push(measureLevelDb(analyser));
      onLevel(levels.at(-1));
      if (hasFinishedSpeaking(levels)) break;
      await new Promise((resolve) => setTimeout(resolve, TICK_MS));
    }
    recorder.stop();
    return await file;
  } finally {
    stream?.getTracks().forEach((track) => track.stop());
    context.close();
  }
}
