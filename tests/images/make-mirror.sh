#!/usr/bin/env bash
# Build a Debian base image, and download the apt packages, the wheels and the model that the examples need. Needs root
# on Debian.
#
#   make-mirror.sh [PACKAGE...]    add PACKAGEs to the index, in addition to those that the tests install
#
# The result is in $TOOLS/images, and is rebuilt only if this script or the packages have changed.
set -euo pipefail

dir=${TOOLS:-$HOME/.cache/dunnage-test-tools}/images
packages=(bcftools bwa fastp samtools imagemagick jq sox sqlite3 poppler-utils tesseract-ocr "$@")
wheels=(huggingface_hub onnxruntime pandas tokenizers)
stamp=$({ cat "$0" && echo "$@"; } | cksum)
[[ $(cat "$dir/stamp" 2>/dev/null) != "$stamp" ]] || exit 0

# shellcheck disable=SC1091
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016
find_mirror() { apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" | sort -u | sed -n 1p; }
[[ -n $(find_mirror) ]] || apt-get update -qq

rm -rf "$dir"
mkdir -p "$dir/apt"
cat >"$dir/pip.conf" <<EOF
[global]
index-url = http://198.51.100.1:8080/pip
find-links = http://198.51.100.1:8080/wheels/
trusted-host = 198.51.100.1
compile = false
EOF
export DIR=$dir PACKAGES=${packages[*]}
# The index contains the packages that apt would add to this base, whose sources.list points to the server of
# tests/support/indexes.py. force-unsafe-io skips the fsync after each file, so an install is several times faster.
# shellcheck disable=SC2016
mmdebstrap --quiet --variant=apt --include=python3-pip \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,man,info,locale}'/*' \
  --customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install -qq --download-only --no-install-recommends \
    -o Dir::Cache::archives="$DIR/apt" -o APT::Sandbox::User=root $PACKAGES' \
  --customize-hook='echo "deb [trusted=yes] http://198.51.100.1:8080/apt ./" >"$1/etc/apt/sources.list"' \
  --customize-hook='cp "$DIR/pip.conf" "$1/etc/pip.conf"' \
  "$suite" "$dir/base.tar" "deb $(find_mirror) $suite main"
(cd "$dir/apt" && apt-ftparchive packages . >Packages && apt-ftparchive release . >../Release && mv ../Release .)

# The base has the same Python as this machine's Debian.
/usr/bin/python3 -m venv "$dir/venv"
"$dir/venv/bin/pip" download --quiet --only-binary :all: --dest "$dir/wheels" "${wheels[@]}"
"$dir/venv/bin/pip" install --quiet --no-index --find-links "$dir/wheels" huggingface_hub
# The revision is that of docs/examples/embeddings.py. The timeout is set because a very large one overflows.
HF_HUB_ETAG_TIMEOUT=1800 HF_HUB_DISABLE_TELEMETRY=1 "$dir/venv/bin/python" - "$dir/models" <<'EOF'
import sys
from huggingface_hub import hf_hub_download
for name in ("tokenizer.json", "onnx/model.onnx"):
    revision = "751bff37182d3f1213fa05d7196b954e230abad9"
    hf_hub_download("Xenova/all-MiniLM-L6-v2", name, revision=revision, cache_dir=sys.argv[1])
EOF
rm -rf "$dir/venv"
echo "$stamp" >"$dir/stamp"
