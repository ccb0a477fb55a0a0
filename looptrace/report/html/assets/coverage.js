// How much of the job the page's own data covers. Every caption that could claim more takes its words from here.

import { data } from "./data.js";
import { number, seconds } from "./format.js";

const { job, loaders, thinned_after: thinnedAfter, totals_only_after: totalsAfter } = data.summary;
const ranksShown = new Set(loaders.map((loader) => loader.rank)).size;

export const rankCount = Math.max(job.ranks.traced, ranksShown);

/** Such as "8 of the job's 64 ranks", or null if the page has them all. */
export const someRanks =
  ranksShown > 0 && ranksShown < rankCount ? `${ranksShown} of the job's ${number(rankCount)} ranks` : null;

export const isSampled = data.is_sampled;

export const recordedPart = totalsAfter == null ? "the whole run" : `the first ${seconds(totalsAfter)} of the run`;

export const untilRecordingStopped =
  totalsAfter == null ? null : `This covers ${recordedPart}, after which only totals were recorded.`;

export const estimated = isSampled ? "This run is long, so these are estimates from parts of it." : null;

export const someSamplesUntimed =
  thinnedAfter == null ? null : `After ${seconds(thinnedAfter)}, only some of the samples were timed one by one.`;
