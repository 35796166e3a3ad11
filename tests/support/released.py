"""What the models of a released workspace were asked, when their answers were stored."""

from pathlib import Path

TEXT = "ba cash prize"


def request_for(model):
    """A body for the server, whose values are also the arguments of `Predictor.predict`."""
    name = Path(model).name
    if name.startswith("pairs"):
        return {"texts": [TEXT], "pairs": [TEXT]}
    if name.startswith("whole"):
        return {"rows": [{"text": TEXT, "amount": 900, "desk": "web"}]}
    return {"texts": [TEXT]}
