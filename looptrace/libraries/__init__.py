"""One folder for each library, with all that looptrace knows of it. `looptrace.plugins` finds them."""
