#!/bin/sh
# Stands in for docker or podman, and makes each mount from outside the replay's folder read-only.
client=${0##*/}

refuse() {
    echo "error: not run. $1 could change files outside the replay's folder. To allow it, add --unprotected." >&2
    touch "$otel_wf_folder/.refused"
    exit 125
}

is_ours() {
    [ ! -S "$1" ] || refuse "The socket $1"
    case $1 in [/.]*) ;; *) return 1 ;; esac # A named volume.
    real=$(readlink -f "$1") || real=$1
    case $real/ in */../*) return 1 ;; "$otel_wf_folder"/* | "${otel_wf_wrappers%/*}"/*) ;; *) return 1 ;; esac
}

# Sets word to the value $2 of the option $1, made safe.
make_safe() {
    word=$2
    case $1,$2 in
        -v,*:/* | --volume,*:/*)
            target=${2#*:}
            is_ours "${2%%:*}" || word=${2%%:*}:${target%%:*}:ro ;;
        --mount,*source=* | --mount,*src=*)
            is_ours "$(printf ',%s\n' "$2" | sed -E 's/.*,"?(source|src)=([^,"]*).*/\2/')" || word=$2,readonly ;;
        --volumes-from,*) word=${2%%:*}:ro ;;
    esac
}

verb= before=
for given; do
    shift
    word=$given
    case $verb,$before,$given in
        ,-H,* | ,--host,* | ,-c,* | ,--context,* | ,--config,* | ,-l,* | ,--log-level,* | ,*,-* | ,*,container) ;;
        ,*) verb=$given ;;
        *,-v,* | *,--volume,* | *,--mount,* | *,--volumes-from,*) make_safe "$before" "$given" ;;
        *)
            case $given in
                --volume=* | --mount=* | --volumes-from=* | -v=*) make_safe "${given%%=*}" "${given#*=}"; word=${given%%=*}=$word ;;
                -v?*) make_safe -v "${given#-v}"; word=-v$word ;;
            esac ;;
    esac
    set -- "$@" "$word"
    before=$given
    case $given in -[itd]v | -[itd][itd]v) before=-v ;; -*) ;; *) before= ;; esac
done
case $verb in
    "" | run | create | pull | image | images | inspect | info | version | ps | logs | wait) ;;
    *) refuse "\`$client $verb\`" ;;
esac

PATH=$(printf %s "$PATH" | tr : '\n' | grep -vxF "$otel_wf_wrappers" | paste -sd: -)
unset DOCKER_HOST
[ -z "$otel_wf_docker_host" ] || export DOCKER_HOST="$otel_wf_docker_host"
exec "$client" "$@"
