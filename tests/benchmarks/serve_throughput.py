#!/usr/bin/env python3
"""Measure verifications per second: `sayso serve` with many clients, against the Python API in as many processes.

The server is started on loopback, and shares its cores with the clients. The two are measured in alternating rounds, so
that system load affects them equally. The exit status is 1 if a request fails or the target is missed.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from service_client import FORM_HEADERS, encode_multipart_form, perform_request, start_service_process

from sayso import Verifier
from sayso.core.script import Parser, parse_positive_int, run_main

MIN_THROUGHPUT_RATIO = 0.7
ROUND_COUNT = 3
get_cached_verifier = cache(Verifier)


def count_outcomes(verify, max_count, max_seconds):
    """Call `verify` up to `max_count` times within `max_seconds`, and return the counts of True and False results."""
    outcomes, deadline = Counter(), time.monotonic() + max_seconds
    while outcomes.total() < max_count and time.monotonic() < deadline:
        outcomes[bool(verify())] += 1
    return outcomes


def run_api_requests(bundle, store_directory, audio_bytes, user, max_count, max_seconds):
    return count_outcomes(
        partial(get_cached_verifier(bundle, store_directory).verify, user, audio_bytes), max_count, max_seconds
    )


def run_service_requests(client, audio_bytes, user, max_count, max_seconds):
    def send_verify_request():
        response = perform_request(connection, "POST", "/verify", body, FORM_HEADERS | client.default_headers)
        return response.status == 200 and response.body["accepted"]

    body = encode_multipart_form(user=user, recording=audio_bytes)
    with client.open_connection() as connection:
        return count_outcomes(send_verify_request, max_count, max_seconds)


def measure_cpu_seconds():
    """Return the CPU time of this process and its descendants. The side that is not being measured is idle."""
    current_process = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (current_process, *current_process.children(recursive=True)))


def run_round(pool, task, users, max_requests, max_seconds):
    start_time, start_cpu_seconds = time.perf_counter(), measure_cpu_seconds()
    futures = [pool.submit(task, user, max(1, max_requests // len(users)), max_seconds) for user in users]
    outcomes = sum((future.result() for future in futures), Counter())
    return Counter(
        done=outcomes[True],
        errors=outcomes[False],
        wall=time.perf_counter() - start_time,
        cpu=measure_cpu_seconds() - start_cpu_seconds,
    )


def main():
    parser = Parser(description=__doc__)
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--clip", type=Path, required=True, metavar="WAV", help="about one second of speech")
    parser.add_argument("--phrase", metavar="TEXT", help="the transcript of --clip")
    parser.add_argument("--clients", type=parse_positive_int, default=16, metavar="N")
    parser.add_argument("--nj", type=parse_positive_int, default=2, metavar="N", help="processes on each side")
    parser.add_argument(
        "--requests", type=parse_positive_int, default=800, metavar="N", help="maximum requests per round"
    )
    parser.add_argument(
        "--seconds", type=parse_positive_int, default=6, metavar="N", help="maximum duration of a round"
    )
    args = parser.parse_args()
    audio_bytes, users = args.clip.read_bytes(), [f"user{index}" for index in range(max(args.clients, args.nj))]
    with TemporaryDirectory() as store_directory, ProcessPoolExecutor(args.nj) as process_pool:
        for user in users:
            Verifier(args.bundle, store_directory).enroll(user, [audio_bytes] * 3, args.phrase)
        run_api_round = partial(
            run_round,
            process_pool,
            partial(run_api_requests, args.bundle, store_directory, audio_bytes),
            users[: args.nj],
        )
        run_api_round(8 * args.nj, args.seconds)
        with (
            start_service_process(args.bundle, store_directory, "--nj", args.nj) as (client, _),
            ThreadPoolExecutor(args.clients) as thread_pool,
        ):
            run_service_round = partial(
                run_round, thread_pool, partial(run_service_requests, client, audio_bytes), users[: args.clients]
            )
            run_service_round(args.clients, args.seconds)
            totals = {"API": Counter(), "service": Counter()}
            for _ in range(ROUND_COUNT):
                totals["API"].update(run_api_round(args.requests, args.seconds))
                totals["service"].update(run_service_round(args.requests, args.seconds))
    print("| Interface | Requests | Errors | Per second | CPU ms per request |\n|---|---|---|---|---|")
    for name, total in totals.items():
        request_count = total["done"] + total["errors"]
        throughput, cpu_ms = request_count / total["wall"], 1000 * total["cpu"] / request_count
        print(f"| {name} | {request_count} | {total['errors']} | {throughput:.1f} | {cpu_ms:.2f} |")
    api_throughput, service_throughput = (total["done"] / total["wall"] for total in totals.values())
    print(
        f"The service has {service_throughput / api_throughput:.0%} of the API's throughput; "
        f"the target is {MIN_THROUGHPUT_RATIO:.0%}."
    )
    return int(service_throughput < MIN_THROUGHPUT_RATIO * api_throughput or totals["service"]["errors"] > 0)


if __name__ == "__main__":
    run_main(main)
