"""The error that users are meant to read."""


class CmbnetError(Exception):
    """A problem that the user can fix. The message is one line that names the cause and the fix."""
