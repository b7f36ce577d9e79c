"""The earlier name of `InputFile`, which readers in other packages may import."""

from .input_file import InputFile as Candidate

__all__ = ["Candidate"]
