# As churn.c, with Python's threads. They wait for each other, or a burst would not be one.

import sys
import threading
import time

at_once, rounds = map(int, sys.argv[1:])
for round in range(rounds + 1):
    if round == 1:
        start = time.perf_counter()
    all_started = threading.Event()
    threads = [threading.Thread(target=all_started.wait) for _ in range(at_once)]
    for thread in threads:
        thread.start()
    all_started.set()
    for thread in threads:
        thread.join()
print((time.perf_counter() - start) * 1e6 / at_once / rounds)
