"""Reads a /metrics URL with Prometheus's own parser, and prints each sample on a line."""

import sys
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

with build_opener(ProxyHandler({})).open(sys.argv[1]) as response:
    assert response.headers.get_content_type() == "text/plain"
    text = response.read().decode()

for family in text_string_to_metric_families(text):
    assert family.documentation and family.type != "unknown", family
    for sample in family.samples:
        print(sample.name, dict(sorted(sample.labels.items())), float(sample.value))
