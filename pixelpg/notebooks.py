"""Files that show themselves in a notebook. Jupyter asks them, so nothing here imports it."""

import base64
from pathlib import Path

_TAGS = {
    ".gif": '<img src="data:image/gif;base64,{}">',
    ".svg": '<img src="data:image/svg+xml;base64,{}">',
    ".mp4": '<video controls src="data:video/mp4;base64,{}"></video>',
}


class ShownPath(type(Path())):  # type: ignore[misc]
    """The path of a picture or a film that pixelpg wrote."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        suffix = self.suffix.lower()
        if suffix not in (".png", *_TAGS) or not self.is_file():
            return {}
        data = base64.b64encode(self.read_bytes()).decode()
        return {"text/html": _TAGS[suffix].format(data)} if suffix in _TAGS else {"image/png": data}
