# BASH_ENV names this file, so each bash that Nextflow starts reads it first. In a task's wrapper it puts a
# monitor around nxf_launch, and gives the task the user's own BASH_ENV back. Other scripts only pass it on.
# startup.py defines otel_wf_monitor, and fills in the line otel_wf_read_users_file.

otel_wf_ours=$BASH_ENV
unset BASH_ENV
otel_wf_read_users_file
otel_wf_users=${BASH_ENV-}
export BASH_ENV=$otel_wf_ours

# The shell forks the script's runner and then becomes the monitor, which is thus the runner's parent. The
# runner starts when the monitor closes a pipe, or dies. The status comes from the runner, never the monitor.
otel_wf_launch() {
    local otel_wf_in otel_wf_out otel_wf_go otel_wf_status
    exec {otel_wf_in}<&0 {otel_wf_out}>&1
    otel_wf_status=$(
        exec {otel_wf_go}> >(
            read -r -t 60 otel_wf_status || true
            (
                exec <&"$otel_wf_in" >&"$otel_wf_out" {otel_wf_in}<&- {otel_wf_out}>&-
                otel_wf_nxf_launch
                exit
            )
            otel_wf_status=$?
            echo "$otel_wf_status"
            exit "$otel_wf_status"
        )
        exec >/dev/null 2>&1 {otel_wf_out}>&-
        otel_wf_monitor "$otel_wf_task" "$!" "$otel_wf_go" "$$"
    )
    return "${otel_wf_status:-143}"
}

# Runs before each of a script's outermost commands, until it fails.
otel_wf_await_entry() {
    local text
    if [[ $1 != '$NXF_ENTRY' ]]; then
        [[ $1 == set\ -[eux] || $1 == NXF_* || $1 == *'$NXF_DEBUG'* ]]
        return
    fi
    text=$(<"${BASH_SOURCE[1]}")
    # A job array's wrapper only starts the wrappers of its tasks.
    [[ $text != *$'\n### array:\n'* ]] || return 1
    if [[ $otel_wf_users ]]; then BASH_ENV=$otel_wf_users; else unset BASH_ENV; fi
    [[ $(declare -f on_exit) =~ /([0-9a-f]{30})/\.exitcode ]] || return 1
    otel_wf_task=${BASH_REMATCH[1]}
    text=$(declare -f nxf_launch) || return 1
    eval "otel_wf_$text"
    nxf_launch() { otel_wf_launch; }
    return 1
}

trap 'otel_wf_await_entry "$BASH_COMMAND" || trap - DEBUG' DEBUG
