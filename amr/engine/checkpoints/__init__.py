"""First-stage output on disk, so that a later run redoes only what is new or changed."""
