// The slots that the DataLoader's shortcuts use. Each .cpp file here is the twin of the .py of its name in ../probe.
#pragma once

#include "../../../record/native/shortcut.h"

namespace looptrace {

struct Producer : Instance {
  PYTHON_CLASS(Producer, "looptrace.libraries.pytorch.probe.state")
  SLOT(batch) SLOT(epoch) SLOT(fetcher) SLOT(in_worker) SLOT(subject) SLOT(timer) SLOT(watch)
};

struct Iteration : Instance {
  PYTHON_CLASS(Iteration, "looptrace.libraries.pytorch.probe.state")
  SLOT(count_rows) SLOT(epoch) SLOT(producer) SLOT(receiving_epoch) SLOT(retention) SLOT(sampled_sizes)
  SLOT(samples_batches) SLOT(workers_in_order)
  // These are Loop's.
  SLOT(_is_on_the_device) SLOT(_main_tid) SLOT(_returned) SLOT(_step_batch) SLOT(_step_epoch) SLOT(_step_samples)
  SLOT(_tid) SLOT(loader)
};

inline Name producer_name("producer");  // in recorder.local

}  // namespace looptrace
