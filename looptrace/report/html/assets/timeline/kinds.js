// What a bar's colour means. The hues are Okabe and Ito's, which stay apart under colour blindness.

export const CATEGORIES = [
  { colour: "wait", name: "Waiting", kinds: ["wait", "output", "reader_wait", "device_wait"] },
  { colour: "step", name: "Training step", kinds: ["step", "device_step"] },
  { colour: "fetch", name: "Loading", kinds: ["fetch"] },
  { colour: "sample", name: "One sample", kinds: ["sample", "read"] },
  { colour: "operator", name: "Operator", kinds: ["operator", "operator_task", "decode"] },
  {
    colour: "handoff",
    name: "Preparing and passing batches",
    kinds: ["sampler", "dispatch", "collate", "serialize", "send", "receive", "pin", "feed", "collect"].concat(
      ["prefetch", "relay", "put", "save_state"],
    ),
  },
  {
    colour: "setup",
    name: "Starting and stopping",
    kinds: ["start-up", "prepare", "reset", "spawn", "worker_init", "shutdown", "build", "operator_setup"],
  },
  { colour: "custom", name: "Transforms and your code", kinds: [] },
];

/** What each kind of bar stands for, where its name does not say. */
export const MEANINGS = {
  wait: "The training loop asked for a batch, and waited until it had one.",
  step: "The training loop's own work, between getting one batch and asking for the next.",
  fetch: "One request for data, usually for a whole batch.",
  sampler: "The sampler chose a batch's indices.",
  save_state: "A worker saved its dataset's state, so that the job can resume from this batch.",
  dispatch: "A worker was asked to load a batch.",
  collate: "Samples were joined into a batch.",
  serialize: "The batch was packed, to be sent to the training process.",
  send: "The packed batch was sent to the training process.",
  receive: "The training process unpacked the batch.",
  pin: "The batch was copied to memory that the GPU can read quickly.",
  collect: "DALI took a batch of an external source from its Python workers.",
  feed: "The external sources' data was handed to the DALI pipeline.",
  output: "The training process waited for DALI's operators to finish a batch.",
  reader_wait: "A DALI reader operator waited for the thread that reads its files.",
  operator_task: "One thread's part of an operator's work on a batch.",
  device_wait: "The GPU had run out of work, and the next batch had not come.",
};

/** Transforms, the user's spans and any kind that is new to us share the last colour. */
export function categoryOf(kind) {
  const found = CATEGORIES.findIndex(({ kinds }) => kinds.includes(kind));
  return found < 0 ? CATEGORIES.length - 1 : found;
}
