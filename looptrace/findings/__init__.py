"""What a profile shows: the cause of a loader's wait, its failures, its hazards and its other costs.

Each finding is one file in `causes/`, `failures/`, `hazards/` or `costs/`, and is found by being there. See "Adding
a finding" in docs/extending.md.
"""
