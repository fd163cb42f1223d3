"""What a run keeps on disk. docs/runs.md describes the files."""
