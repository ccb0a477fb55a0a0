"""What the probes of all libraries share. Each library's own are in its folder in looptrace/libraries."""
