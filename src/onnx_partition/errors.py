"""The errors that callers may catch. Each kind is one exit status of the command."""


class PartitionError(Exception):
    """Base of every error raised on purpose. The message names the cause in one line."""

    exit_status = 2


class CheckError(PartitionError):
    """A result differs from the original's, or a demand cannot be met."""

    exit_status = 1


class InputError(PartitionError):
    """A file or an argument is wrong."""

    exit_status = 2


class MachineError(PartitionError):
    """This machine failed: a missing provider, a full disk, a dead worker."""

    exit_status = 3
