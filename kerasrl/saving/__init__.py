"""File formats and atomic writes. docs/saving.md describes the layout."""

from kerasrl.saving.atomic import atomic_path
from kerasrl.saving.encoding import decode, encode
from kerasrl.saving.model import SavableModel, load

__all__ = ["SavableModel", "atomic_path", "decode", "encode", "load"]
