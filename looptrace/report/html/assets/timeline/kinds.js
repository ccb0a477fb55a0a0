// What a bar's colour means. The hues are Okabe and Ito's, which stay apart under colour blindness.

export const CATEGORIES = [
  { colour: "wait", name: "Waiting", kinds: ["wait", "output", "reader_wait", "device_wait"] },
  { colour: "step", name: "Step", kinds: ["step", "device_step"] },
  { colour: "fetch", name: "Fetch", kinds: ["fetch"] },
  { colour: "sample", name: "Sample", kinds: ["sample", "read"] },
  { colour: "operator", name: "Operator", kinds: ["operator", "operator_task", "decode"] },
  {
    colour: "handoff",
    name: "Sampler and hand-off",
    kinds: ["sampler", "dispatch", "collate", "serialize", "send", "receive", "pin", "feed", "collect"].concat(
      ["prefetch", "relay", "put"],
    ),
  },
  {
    colour: "setup",
    name: "Start and stop",
    kinds: ["start-up", "prepare", "reset", "spawn", "worker_init", "shutdown", "build", "operator_setup"],
  },
  { colour: "custom", name: "User code", kinds: [] },
];

/** Transforms, the user's spans and any kind that is new to us share the last colour. */
export function categoryOf(kind) {
  const found = CATEGORIES.findIndex(({ kinds }) => kinds.includes(kind));
  return found < 0 ? CATEGORIES.length - 1 : found;
}
