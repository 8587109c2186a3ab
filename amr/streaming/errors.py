from amr.errors import InputError, JobError


class LaunchError(JobError):
    """Nothing ran, because the output exists or an input does not. Hadoop exits 5 for these."""


class CommandError(Exception):
    """An attempt at a command failed."""


class LastAttemptError(CommandError, InputError):
    """An attempt at a command failed, and its task has no attempts left."""
