"""Turn JSON lines of five `sentences` into training rows whose blank is the third."""

import json
import sys

for line in sys.stdin:
    first, second, hidden, *others = json.loads(line)["sentences"]
    print(json.dumps({"text": " ".join([first, second, "<blank>", *others]), "fills": [hidden]}))
