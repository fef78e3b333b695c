# shellcheck shell=bash
# Shared by the scripts. Sourcing it moves to the repository's root. Tools that are missing go under .tools.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
TOOLS=$PWD/.tools
export PATH=$TOOLS/bin:$PATH

NATS_VERSION=v2.15.1
NATS_MINIMUM=v2.14.0
NATS_CLI_VERSION=v0.5.0
JQ_VERSIONS=(1.7.1 1.8.2)

say() { printf '%s\n' "$*" >&2; }

fail() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# need COMMAND HOW_TO_GET_IT
need() { have "$1" || fail "$1 is not on PATH: $2"; }

need_rust() { need cargo "install Rust from https://rustup.rs"; }

nats_server_is_recent() {
  local version
  have nats-server && version=$(nats-server --version) && printf '%s\n' "$NATS_MINIMUM" "${version##* }" | sort -CV
}

# Puts a recent nats-server on PATH: the one already there, else one built by Go, else the official release.
provide_nats_server() {
  nats_server_is_recent && return
  say "Installing nats-server $NATS_VERSION in $TOOLS/bin"
  mkdir -p "$TOOLS/bin"
  if ! { have go && GOBIN=$TOOLS/bin go install "github.com/nats-io/nats-server/v2@$NATS_VERSION"; }; then
    download_nats_server
  fi
  hash -r
}

machine() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }

# download_checked RELEASE_URL FILE FILE_OF_CHECKSUMS WHAT_TO_DO_INSTEAD
download_checked() {
  local expected actual
  need curl "install it, or $4"
  need openssl "install it, or $4"
  curl -fsSL --max-time 300 -o "$TOOLS/$2" "$1/$2" || fail "cannot download $1/$2: $4"
  expected=$(curl -fsSL --max-time 60 "$1/$3" | awk -v file="$2" '$2 == file { print $1 }') ||
    fail "cannot download $1/$3"
  actual=$(openssl dgst -sha256 -r "$TOOLS/$2")
  [[ ${actual%% *} == "$expected" ]] || fail "$2 does not match its published checksum"
}

download_nats_server() {
  local name
  name=nats-server-$NATS_VERSION-$(uname -s | tr '[:upper:]' '[:lower:]')-$(machine)
  download_checked "https://github.com/nats-io/nats-server/releases/download/$NATS_VERSION" "$name.tar.gz" SHA256SUMS \
    "put nats-server $NATS_MINIMUM or later on PATH"
  tar -xzf "$TOOLS/$name.tar.gz" -C "$TOOLS/bin" --strip-components 1 "$name/nats-server"
  rm "$TOOLS/$name.tar.gz"
}

# Debian keeps the server's programs off PATH. The tests look there too.
has_postgres() { { have initdb && have postgres; } || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }

# apt_install PACKAGE...
apt_install() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2 &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >&2
}

# The tests start servers of their own, so only the programs are needed.
provide_postgres() {
  has_postgres && return
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  say "Installing PostgreSQL with the system's package manager"
  if have apt-get; then
    apt_install postgresql
  elif have dnf; then
    "${as_root[@]}" dnf install -y -q postgresql-server >&2
  elif have brew; then
    brew install postgresql@17 >&2 && PATH=$(brew --prefix postgresql@17)/bin:$PATH
  fi || true
  has_postgres || fail "cannot install PostgreSQL: put its initdb and postgres on PATH"
}

# What building librdkafka takes, besides a C compiler. On macOS, Homebrew's OpenSSL is found without pkg-config.
provide_kafka_build_tools() {
  have apt-get || return 0
  { have make && have c++ && have pkg-config && pkg-config --exists openssl; } ||
    apt_install make g++ pkg-config libssl-dev
}

# Puts the Kafka broker's jars and the tests' Java client in tests/kafka/target. Warnings fail, so this is Java's lint too.
provide_kafka() {
  local built=tests/kafka/target
  [[ $built/classes/Peer.class -nt tests/kafka/Peer.java && $built/classes/Peer.class -nt tests/kafka/pom.xml ]] && return
  { have mvn && have javac; } || ! have apt-get || apt_install maven default-jdk-headless
  need javac "install a JDK, 17 or later"
  need mvn "install Maven"
  say "Installing Kafka in $built"
  rm -rf "$built"
  mvn -B -q -f tests/kafka/pom.xml package >&2
  # Some of the jars' manifests name other jars that are optional.
  javac -Xlint:all,-path -Werror -proc:none -cp "$built/dependency/*" -d "$built/classes" tests/kafka/Peer.java
}

# The releases of jq that the tests compare expressions with, each on PATH as jq-VERSION.
provide_jq_releases() {
  local version
  for version in "${JQ_VERSIONS[@]}"; do
    have "jq-$version" && continue
    say "Installing jq $version in $TOOLS/bin"
    mkdir -p "$TOOLS/bin"
    if have micromamba; then
      micromamba create -y -q -p "$TOOLS/bin/conda-jq-$version" -c conda-forge "jq=$version" >&2
      ln -sf "conda-jq-$version/bin/jq" "$TOOLS/bin/jq-$version"
    else
      download_jq "$version"
    fi
  done
}

download_jq() {
  local name
  name=jq-$(uname -s | sed 's/Linux/linux/; s/Darwin/macos/')-$(machine)
  download_checked "https://github.com/jqlang/jq/releases/download/jq-$1" "$name" sha256sum.txt "put jq $1 on PATH as jq-$1"
  chmod +x "$TOOLS/$name"
  mv "$TOOLS/$name" "$TOOLS/bin/jq-$1"
}

provide_nats_cli() {
  have nats && return
  need go "install it, or put the nats CLI on PATH"
  say "Installing the nats CLI $NATS_CLI_VERSION in $TOOLS/bin"
  GOBIN=$TOOLS/bin go install "github.com/nats-io/natscli/nats@$NATS_CLI_VERSION"
}

# Debian's package is only unpacked, since installing it starts a server.
provide_promtool() {
  have promtool && return
  need apt-get "put Prometheus's promtool on PATH"
  mkdir -p "$TOOLS/bin"
  (cd "$TOOLS" && { apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }; })
  dpkg-deb --fsys-tarfile "$TOOLS"/prometheus_*.deb | tar -x -C "$TOOLS/bin" --strip-components 3 ./usr/bin/promtool
  rm "$TOOLS"/prometheus_*.deb
}

# The console's tests take any of these from PATH, or the browser that $CHROMIUM names.
has_chromium() { [[ -n ${CHROMIUM:-} ]] || have chromium || have chromium-browser || have google-chrome; }

provide_chromium() {
  has_chromium && return
  local as_root=() mac="/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
  ((EUID == 0)) || as_root=(sudo)
  if [[ -x $mac ]]; then
    export CHROMIUM=$mac
  elif have apt-get; then
    say "Installing Chromium with the system's package manager"
    apt_install --no-install-recommends chromium
  elif have dnf; then
    "${as_root[@]}" dnf install -y -q chromium >&2
  fi || true
  has_chromium || fail "cannot install Chromium: put it on PATH, or set CHROMIUM to it or to Chrome"
}

provide_node_modules() {
  need npm "install Node.js 20 or later"
  [[ tests/node/node_modules/.package-lock.json -nt tests/node/package-lock.json ]] ||
    (cd tests/node && npm ci --no-audit --no-fund >&2)
}
