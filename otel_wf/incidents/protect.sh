# The command runs in a private mount namespace, where all is read-only but the replay's folder and
# temporary files. The script calls itself to get there. With --unprotected it does not.
otel_wf_start() {
    otel_wf_how=
    if [ "${1-}" = --unprotected ]; then
        otel_wf_why="--unprotected was given"
    elif [ -n "$otel_wf_containers" ]; then
        otel_wf_why="it starts a container"
    else
        otel_wf_why="this system gives no private mount namespace"
        for otel_wf_try in --mount "--mount --map-root-user"; do
            if unshare $otel_wf_try --propagation slave mount -o remount,bind,ro / 2>/dev/null; then
                otel_wf_how=$otel_wf_try
                break
            fi
        done
    fi
    if [ -n "$otel_wf_how" ]; then
        exec unshare $otel_wf_how --propagation slave /bin/sh "$0" --confine "$otel_wf_root" "$(id -u)" "$(id -g)"
    fi
    echo "warning: files outside the replay's folder are not protected, as $otel_wf_why." >&2
    otel_wf_each_exposed otel_wf_tell
    otel_wf_run
}

otel_wf_tell() {
    if [ -d "$1" ] || [ ! -x "$1" ] && [ -w "$1" ]; then
        printf 'warning:   it may write to %s\n' "$1" >&2
    fi
}

otel_wf_bind() {
    mount --rbind "$2" "$2" && mount -o "remount,bind,$1" "$2"
}

otel_wf_reach() {
    [ -e "$1/." ] # So that an automounter mounts it now.
}

otel_wf_guard() {
    [ ! -e "$1" ] || otel_wf_bind ro "$1" 2>/dev/null || otel_wf_tell "$1"
}

otel_wf_confine() {
    otel_wf_folder=$(cd -P "$otel_wf_root/.." && pwd -P) || exit 125
    otel_wf_each_exposed otel_wf_reach
    otel_wf_mounts=$(sed -e '/ - autofs /d' -e 's/\\/\\0/g' /proc/self/mountinfo)
    printf '%s\n' "$otel_wf_mounts" | while read -r _ _ _ _ place options _; do
        case $place,$options in /dev[/,]* | /proc[/,]* | /sys[/,]* | *,ro | *,ro,*) continue ;; esac
        place=$(printf %b "$place")
        mount -o remount,bind,ro "$place" 2>/dev/null || otel_wf_tell "$place"
    done
    otel_wf_bind rw /tmp 2>/dev/null
    otel_wf_bind rw /var/tmp 2>/dev/null
    otel_wf_each_temporary otel_wf_guard
    if ! otel_wf_bind rw "$otel_wf_folder"; then
        echo "error: cannot protect the files outside the replay's folder. Try --unprotected." >&2
        exit 125
    fi
    if [ ! -w "${TMPDIR:-/tmp}" ]; then
        mkdir -p "$otel_wf_folder/tmp" && export TMPDIR="$otel_wf_folder/tmp"
    fi
    # Some tools refuse to run as root. An old unshare cannot give the user's own ID back.
    if [ "$1" != 0 ] && unshare --map-user="$1" --map-group="$2" true 2>/dev/null; then
        exec unshare --map-user="$1" --map-group="$2" /bin/sh "$0" --confined "$otel_wf_root"
    fi
}

case ${1-} in
    --confine) otel_wf_root=$2; otel_wf_confine "$3" "$4"; otel_wf_run ;;
    --confined) otel_wf_root=$2; otel_wf_run ;;
    "" | --unprotected) ;;
    *) echo "usage: sh $0 [--unprotected]" >&2; exit 2 ;;
esac
