# The command may write only to the replay's folder and to temporary folders of its own. This script calls
# itself to get there: in a private mount namespace, or else under Landlock. With neither, it refuses.
otel_wf_start() {
    if [ "${1-}" = --unprotected ]; then
        echo "warning: files outside the replay's folder are not protected, as --unprotected was given." >&2
        otel_wf_each_exposed otel_wf_tell
        otel_wf_run
    fi
    otel_wf_here=$(cd -P "$otel_wf_root/.." && pwd -P) || exit 125
    [ "${otel_wf_folder-}" != "$otel_wf_here" ] || [ -z "${otel_wf_wrappers-}" ] || otel_wf_run # From its own shell.
    export otel_wf_folder="$otel_wf_here"
    otel_wf_guard_containers
    [ -z "$otel_wf_only_docker" ] || otel_wf_run
    otel_wf_each_used otel_wf_reach
    for otel_wf_how in --mount "--mount --map-root-user"; do
        if unshare $otel_wf_how mount -o remount,bind,ro / 2>/dev/null; then
            otel_wf_own=$(mktemp -d "$otel_wf_folder/.tmp.XXXXXX") || exit 125
            trap : INT # Ctrl-C is for the command.
            unshare $otel_wf_how /bin/sh "$0" --confine "$otel_wf_root" "$otel_wf_own" "$(id -u)" "$(id -g)"
            otel_wf_status=$?
            rm -rf "$otel_wf_own"
            exit "$otel_wf_status"
        fi
    done
    # Apptainer has to mount, which Landlock forbids.
    if [ -z "$otel_wf_apptainer" ] && "$otel_wf_python" -I -c "$otel_wf_landlock" "$otel_wf_folder" true 2>/dev/null; then
        otel_wf_set_tmpdir
        exec "$otel_wf_python" -I -c "$otel_wf_landlock" "$otel_wf_folder" /bin/sh "$0" --confined "$otel_wf_root"
    fi
    otel_wf_refuse "this system gives no private mount namespace"
}

otel_wf_refuse() {
    echo "error: not run. Files outside the replay's folder cannot be protected, as $1." >&2
    otel_wf_each_exposed otel_wf_tell
    printf '  it may write to %s\n' "any other path that it works out by itself" >&2
    echo "To run it all the same, add --unprotected." >&2
    touch "$otel_wf_folder/.refused"
    exit 125
}

otel_wf_tell() {
    if [ -d "$1" ] || [ ! -x "$1" ] && [ -w "$1" ]; then
        printf '  it may write to %s\n' "$1" >&2
    fi
}

otel_wf_reach() {
    [ -e "$1/." ] # So that an automounter mounts it now. Later mounts do not enter the namespace.
}

otel_wf_set_tmpdir() {
    mkdir -p "$otel_wf_folder/tmp" && export TMPDIR="$otel_wf_folder/tmp"
}

# A daemon is not held by our namespace. So its clients lead through a wrapper that makes outside mounts
# read-only, and any other way to Docker's leads nowhere.
otel_wf_guard_containers() {
    export otel_wf_wrappers="$otel_wf_root/.wrappers" otel_wf_docker_host="${DOCKER_HOST-}"
    export PATH="$otel_wf_wrappers:$PATH" DOCKER_HOST=unix:///otel-wf-replay-needs--unprotected
    for otel_wf_client in docker podman; do
        if [ -n "$otel_wf_docker" ] || command -v "$otel_wf_client" >/dev/null; then
            mkdir -p "$otel_wf_wrappers" && printf '%s\n' "$otel_wf_wrapper" >"$otel_wf_wrappers/$otel_wf_client" &&
                chmod 700 "$otel_wf_wrappers/$otel_wf_client" || exit 125
        fi
    done
}

# An empty folder takes the place of the temporary folder $1. What is in the real one shows through, read-only.
otel_wf_cover() {
    [ -d "$1" ] && [ ! -L "$1" ] || return 0
    otel_wf_covered=$1 otel_wf_real=$otel_wf_own/real$1 otel_wf_new=$otel_wf_own/new$1
    mkdir -p "$otel_wf_real" "$otel_wf_new" && chmod 1777 "$otel_wf_new" && mount --rbind "$1" "$otel_wf_real" || return
    # find fails whenever somebody removes a folder meanwhile, and has then linked all the rest.
    find "$otel_wf_real" -mindepth 1 -maxdepth 1 -exec sh -c 'ln -s "$@" "$0"' "$otel_wf_new" {} + 2>/dev/null
    otel_wf_show "$otel_wf_folder" && otel_wf_each_used otel_wf_show && mount --rbind "$otel_wf_new" "$1"
}

# By a mount rather than a link, so that the path stays the real one.
otel_wf_show() {
    otel_wf_top=${1#"$otel_wf_covered"/}
    otel_wf_top=${otel_wf_top%%/*}
    [ -n "$otel_wf_top" ] && [ -L "$otel_wf_new/$otel_wf_top" ] && [ -d "$otel_wf_covered/$otel_wf_top" ] || return 0
    rm "$otel_wf_new/$otel_wf_top" && mkdir "$otel_wf_new/$otel_wf_top" &&
        mount --rbind "$otel_wf_covered/$otel_wf_top" "$otel_wf_new/$otel_wf_top"
}

otel_wf_confine() {
    otel_wf_own=$1
    mount --bind "$otel_wf_folder" "$otel_wf_folder" || otel_wf_refuse "its folder cannot be mounted"
    otel_wf_mounts=$(sed -e '/ - autofs /d' -e 's/\\/\\0/g' /proc/self/mountinfo)
    printf '%s\n' "$otel_wf_mounts" | while read -r _ _ _ _ place options _; do
        case $place,$options in /dev/shm[/,]*) ;; /dev[/,]* | /proc[/,]* | /sys[/,]* | *,ro | *,ro,*) continue ;; esac
        place=$(printf %b "$place")
        [ "$place" = "$otel_wf_folder" ] || mount -o remount,bind,ro "$place" 2>/dev/null || [ ! -w "$place" ] ||
            otel_wf_refuse "$place cannot be made read-only"
    done || exit 125
    for otel_wf_place in /dev/shm /var/tmp /tmp; do
        otel_wf_cover "$otel_wf_place" || otel_wf_refuse "$otel_wf_place cannot be covered"
    done
    [ -w "${TMPDIR:-/tmp}" ] || otel_wf_set_tmpdir
    # Some tools refuse to run as root. An old unshare cannot give the user's own ID back.
    if [ "$2" != 0 ] && unshare --map-user="$2" --map-group="$3" true 2>/dev/null; then
        exec unshare --map-user="$2" --map-group="$3" /bin/sh "$0" --confined "$otel_wf_root"
    fi
}

case ${1-} in
    --confine) otel_wf_root=$2; otel_wf_confine "$3" "$4" "$5"; otel_wf_run ;;
    --confined) otel_wf_root=$2; otel_wf_run ;;
    "" | --unprotected) ;;
    *) echo "usage: sh $0 [--unprotected]" >&2; exit 2 ;;
esac
