"""The profile: all that is known of a rank once its capture has been reduced, as typed values of bounded size.

Simulation and findings see nothing else. Durations are in seconds. Points in time are integer nanoseconds since the
rank's own launcher began, and adding a loader's `shift` makes them times in the whole job.
"""
