"""Why a loop waits. Each file has one subclass of `Cause`, and a loader gets exactly one as its cause."""
