# What the scripts that install tools and start servers share.

export SILT_TOOLS=${SILT_TOOLS:-$HOME/.cache/silt-tools}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# apt_install PACKAGE...: installs those of Debian's packages that are missing.
apt_install() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    as_root apt-get update -q
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy "$@"
}

# conda_install NAME PACKAGE...: installs into $SILT_TOOLS/NAME, once.
conda_install() {
    local home=$SILT_TOOLS/$1
    shift
    [[ -e $home/ready ]] && return
    command -v micromamba >/dev/null || { echo "micromamba is needed to install $*" >&2 && return 1; }
    if [[ -d $home/conda-meta ]]; then
        micromamba install -qy -p "$home" -c conda-forge "$@"
    else
        rm -rf "$home"
        micromamba create -qy -p "$home" -c conda-forge "$@"
    fi
    touch "$home/ready"
}

# Below the range that clients are given, so that none can take it while a server starts or restarts.
free_port() {
    python3 - <<'EOF'
import contextlib, random, socket
for port in random.sample(range(20000, 32000), 100):
    with contextlib.suppress(OSError), socket.socket() as listener:
        listener.bind(("127.0.0.1", port))
        print(port)
        break
EOF
}

# await COMMAND...: tries it until it succeeds. After five minutes, shows the logs in $data and fails.
await() {
    local deadline=$((SECONDS + 300))
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)); then
            tail -n 30 "$data"/*.log >&2
            echo "gave up waiting for: $*" >&2
            return 1
        fi
        sleep 0.2
    done
}
