"""Many photos in one run: where they come from, and the files that their results go to."""
