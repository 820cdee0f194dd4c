"""Gymnasium spaces to arrays, to JSON, and back."""

from kerasrl.spaces.actions import ActionCodec
from kerasrl.spaces.description import from_json, same_space, to_json
from kerasrl.spaces.observations import BadValue, ObservationCodec, image_layout

__all__ = ["ActionCodec", "BadValue", "ObservationCodec", "from_json", "image_layout", "same_space", "to_json"]
