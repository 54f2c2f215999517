// Browsers record WebM, Ogg or MP4, and many transcription servers take none of them. All take WAV.

const RATE = 16_000; // What Whisper hears.
const SILENT = 0.004; // Whisper makes words up for what never gets louder than this.
const SHORTEST = 0.3; // Seconds. Less holds no word.
const LONGEST_STUB = 1024; // Bytes. A recorder that was stopped at once leaves only a header.

// A recording as mono WAV, or as it is if it cannot be decoded. Null if it is silent or too short.
export async function asWav(recording) {
  const decoder = new OfflineAudioContext(1, 1, RATE);
  const sound = await decoder.decodeAudioData(await recording.arrayBuffer()).catch(() => null);
  if (!sound) return recording.size > LONGEST_STUB ? recording : null;
  if (sound.duration < SHORTEST) return null;
  const channels = Array.from({ length: sound.numberOfChannels }, (_, n) => sound.getChannelData(n));
  const mono = channels[0].map((_, n) => channels.reduce((sum, each) => sum + each[n], 0) / channels.length);
  if (mono.every((sample) => Math.abs(sample) < SILENT)) return null;
  const samples = Int16Array.from(mono, (sample) => Math.max(-1, Math.min(1, sample)) * 0x7fff);
  const [size, u16, u32] = [samples.byteLength, (...n) => Uint16Array.from(n), (...n) => Uint32Array.from(n)];
  const format = ["fmt ", u32(16), u16(1, 1), u32(RATE, 2 * RATE), u16(2, 16)];
  return new Blob(["RIFF", u32(36 + size), "WAVE", ...format, "data", u32(size), samples], { type: "audio/wav" });
}
