// Plain names for the ids of findings. Any other id reads well enough without its hyphens.

import { capitalised } from "./format.js";

const NAMES = {
  "batches-retained": "Old batches stay in memory",
  "buffer-fill": "Filling a shuffle buffer",
  "stream-end": "A pause as the stream ends",
  "cache-lost": "A cache is lost in each epoch",
  "cold-cache": "First reads from disk",
  "consumer-bound": "The loader keeps up",
  "cpu-restricted": "Too few cores allowed",
  "cpu-saturated": "The cores are full",
  "dali-operators": "DALI's operators",
  "dataset-mutated": "Loading changes stored samples",
  "descriptor-leak": "Files are left open",
  "duplicate-rng": "Workers repeat random numbers",
  "duplicate-samples": "Workers yield the same samples",
  "epoch-setup": "Starting each epoch",
  "gil-bound": "Threads wait for the GIL",
  "loop-stalled": "The training loop hung",
  "oversized-views": "Views send their whole storage",
  "per-item-overhead": "Overhead for each sample",
  "ranks-repeat-data": "Every rank gets the same data",
  "repeated-order": "Every epoch has the same order",
  "sample-raised": "A sample raised an error",
  "serial-source": "Loading in the training thread",
  "shallow-prefetch": "Too few batches loaded ahead",
  "shared-file-offset": "Workers share one open file",
  "shared-resource": "Workers queue for one resource",
  "shm-pressure": "Shared memory runs short",
  "slow-phase": "Slow for part of the run",
  "stale-worker-state": "Workers miss a change",
  stragglers: "A few slow batches",
  "thread-oversubscription": "Too many threads for the cores",
  transfer: "Passing batches to the loop",
  "unbounded-cache": "A cache grows without limit",
  "uneven-ranks": "One rank ran out of data first",
  unknown: "No cause found",
  "waiting-for-peer": "Waiting for another rank",
  "worker-startup": "Starting workers",
};

export const findingName = (id) => NAMES[id] ?? capitalised(id.replaceAll("-", " "));
