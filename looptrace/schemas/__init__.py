"""JSON Schemas of summary.json and of what each `--json` prints. See docs/proof.md."""
