// One batch's way from the sampler, through its workers, to the loop.

const RELAY = ["dispatch", "fetch", "serialize", "receive", "collect", "pin", "operator", "wait"];
const PER_SAMPLE = ["sample", "decode", "operator_task"];

/** The journey of the batch that a bar belongs to, or null if it belongs to none. Given a `sample`, the batch's other
 * samples are left out. */
export function journeyOf(bars, id, sample = null) {
  const { loader, epoch, batch, index } = bars.columns;
  const address = { loader: loader(id), epoch: epoch(id), batch: batch(id) };
  if (Object.values(address).includes(null)) return null;
  const isItsOwn = (other) =>
    sample == null || (PER_SAMPLE.includes(bars.label(other).kind) ? index(other) === sample : true);
  const ids = bars
    .where((other) => batch(other) === address.batch && epoch(other) === address.epoch && loader(other) === address.loader)
    .filter(isItsOwn);
  ids.sort((a, b) => bars.start[a] - bars.start[b]);
  const end = ids.reduce((latest, each) => Math.max(latest, bars.end[each]), 0);
  return { ...address, sample, ids, start: bars.start[ids[0]], end, stages: stagesOf(bars, ids) };
}

export const longestOf = (bars, ids) =>
  ids.reduce((best, id) => (bars.end[id] - bars.start[id] > bars.end[best] - bars.start[best] ? id : best));

/** The sample that held the loop up, if one did: it stood out in its batch, and ran for much of the loop's wait. */
export function culpritOf(bars, { ids }) {
  const samples = ids.filter((id) => bars.label(id).kind === "sample");
  if (samples.length < 2) return null;
  const [slowest, length] = [longestOf(bars, samples), (id) => bars.end[id] - bars.start[id]];
  const others = samples.reduce((total, id) => total + length(id), -length(slowest));
  const isAwaited = (wait) =>
    Math.min(bars.end[slowest], bars.end[wait]) - Math.max(bars.start[slowest], bars.start[wait]) > length(wait) / 4;
  const heldUpTheLoop = ids.some((id) => bars.label(id).kind === "wait" && isAwaited(id));
  return heldUpTheLoop && length(slowest) > (3 * others) / (samples.length - 1) ? slowest : null;
}

/** Bars of one name together, in the order in which they began, but from the sampler to the loop's wait and step. */
function stagesOf(bars, ids) {
  const stages = new Map();
  for (const id of ids) {
    const label = bars.label(id);
    if (label.kind === "call") continue; // --detail records hundreds of functions in one sample
    if (!stages.has(label)) stages.set(label, { ...label, ids: [] });
    stages.get(label).ids.push(id);
  }
  const lateness = ({ kind }) => ({ sampler: -1, wait: 1, step: 2 })[kind] ?? 0;
  return [...stages.values()].sort((a, b) => lateness(a) - lateness(b));
}

/** An arrow wherever the batch passes from one row in sight to another. */
export function arrowsOf(bars, { ids }, isInSight) {
  const legs = RELAY.map((kind) => ids.filter((id) => bars.label(id).kind === kind && isInSight(id))).filter(
    (leg) => leg.length,
  );
  const arrows = [];
  legs.slice(1).forEach((leg, at) => {
    const isSerial = (each) => bars.label(each[0]).kind === "operator";
    const [sources, targets] = [
      isSerial(legs[at]) ? legs[at].slice(-1) : legs[at],
      isSerial(leg) ? leg.slice(0, 1) : leg,
    ];
    for (const [from, to] of pairs(bars, sources, targets)) {
      const arrives =
        bars.label(to).kind === "wait"
          ? bars.end[to]
          : Math.max(bars.start[to], Math.min(bars.end[from], bars.end[to]));
      if (bars.row(from) !== bars.row(to))
        arrows.push({ from, to, leaves: Math.min(bars.end[from], arrives), arrives });
    }
  });
  return arrows;
}

/** DALI cuts a batch among workers. Each part goes on within its own process, if it can. */
function pairs(bars, sources, targets) {
  if (sources.length === 1) return targets.map((to) => [sources[0], to]);
  const isNext = (from, to) => bars.lane(from).process === bars.lane(to).process && bars.start[to] >= bars.start[from];
  return sources.map((from) => [from, targets.find((to) => isNext(from, to)) ?? targets.at(-1)]);
}
