// The report, from top to bottom.

import { fingerprint, opened, remember } from "./address.js";
import { data } from "./data.js";
import { fill, h, section } from "./dom.js";
import { detail } from "./sections/detail.js";
import { findings } from "./sections/findings.js";
import { wholeJob } from "./sections/job.js";
import { loaderPicker } from "./sections/loaders.js";
import { footer, masthead, notices } from "./sections/masthead.js";
import { Stacks } from "./sections/stacks.js";
import { threads } from "./sections/threads.js";
import { describePhase, whereTheTimeWent } from "./sections/time.js";
import { nothingToDiagnose, verdict } from "./sections/verdict.js";
import { Timeline } from "./timeline/timeline.js";

const { loaders } = data.summary;
const timeline = data.bars.count > 0 ? new Timeline() : null;
const stacks = data.stacks ? new Stacks(timeline) : null;
const [above, below] = [h(""), h("")];

function show(loader) {
  fill(above, verdict(loader), findings(loader, timeline), whereTheTimeWent(loader, timeline));
  fill(below, detail(loader, timeline), threads(loader));
  timeline?.feature(loader);
  stacks?.feature(loader);
}

function pick(loader) {
  remember({ loader: [fingerprint(loader.key)] });
  show(loader);
}

const first = loaders.find(({ key }) => fingerprint(key) === opened.loader?.[0]) ?? loaders[0];
if (first) show(first);
else {
  fill(above, nothingToDiagnose());
  fill(below, threads(null));
  stacks?.feature(null);
}

const main = h(
  "main",
  loaders.length > 0 && [wholeJob(), notices()],
  loaders.length > 1 && loaderPicker(loaders, first, pick),
  above,
  timeline && section("timeline", "Timeline", timeline.element),
  stacks?.element,
  below,
  footer(),
);
document.body.prepend(masthead(main), main);
const captions = first ? [...first.findings.map(({ message }) => message), ...first.phases.map(describePhase)] : [];
timeline?.restore(opened, captions);
