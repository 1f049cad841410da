"""The manual's SQL cookbook, so that what is tested and measured is what is printed."""

import re
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs/reference/sql.md").read_text()
RECIPES = dict(re.findall(r"^### ([^\n]+\?)\n\n```sql\n(.+?)```", MANUAL, re.S | re.M))
