"""Answers the fault test's requests, one JSON object a line, several at once."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def serve(read, stats):
    printing = threading.Lock()

    def answer(request):
        try:
            outcome = {"answers": read(**request["read"])}
        except Exception as error:
            outcome = {"error": repr(error)}
        line = json.dumps({"id": request["id"], "stats": stats(), **outcome})
        with printing:
            print(line, flush=True)

    with ThreadPoolExecutor(3) as threads:
        for line in sys.stdin:
            threads.submit(answer, json.loads(line))
