"""Where the build and the downloads are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "target" / os.environ.get("INFERMUX_TEST_BUILD", "debug")
MODELS = ROOT / "target" / "models"
PHOTOS = ROOT / "target" / "photos"
PROFILES = ROOT / "profiles"
CAT_AND_COFFEE = [PHOTOS / "chelsea.png", PHOTOS / "coffee.png"]
