#!/bin/sh
# Customer segments with curl: choose k, save the labelled rows and a report, place a new customer.
# customers.csv is generated: four kinds of shopper, none of them real.
set -eu
url="${CLUSTERING_URL:-http://localhost:8000}"
call() { curl --silent --show-error --fail-with-body "$@"; }
member() { python3 -c "import json, sys; print(json.load(sys.stdin)$1)"; }

dataset=$(call --data-binary "@$(dirname "$0")/customers.csv" "$url/v1/datasets" | member '["id"]')

# Age, income and basket have different units, so scale them.
job=$(call --json "{\"dataset_id\": \"$dataset\", \"scale\": \"standard\"}" \
    "$url/v1/choose-k?wait=300" | member '["id"]')
echo "segments: $(call "$url/v1/jobs/$job" | member '["result"]["sizes"]')"

call "$url/v1/jobs/$job/rows.csv" --output segments.csv
call "$url/v1/jobs/$job/report" --output segments.html

new='{"records": [{"age": 26, "income": 31000, "visits": 24, "basket": 25.5}]}'
echo "new customer: $(call --json "$new" "$url/v1/jobs/$job/predict" | member '["labels"]')"
