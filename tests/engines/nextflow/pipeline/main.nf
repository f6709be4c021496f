// Each process is one case. FATAL fails only with --fatal, once the others have ended.
params.fatal = false
params.api_token = 'none'

process MAKE {
    tag "$sample"
    memory '300 MB'
    time '1h'
    input: tuple val(sample), val(size)
    output: tuple val(sample), path('*.{txt,tsv}')
    script: "head -c $size /dev/zero | tr '\\0' A > ${sample}.txt"
}

process RETRIED {
    errorStrategy 'retry'
    scratch true
    input: tuple val(sample), path(reads)
    output: path 'copy'
    when: sample == 's1'
    script: "test ${task.attempt} = 2; cat $reads > copy"
}

process CRASH {
    tag "$sample"
    scratch true
    input: tuple val(sample), path(reads); path index
    output: path 'sorted'
    when: sample == 's1'
    script: "set -o pipefail; mv $reads renamed; crasher renamed -x $index/ref | sort > sorted"
}

process SHARED {
    output: val true
    script: "share.py 200 5 seen; echo 'no luck' >&2; exit 3"
}

process KILLED {
    output: val true
    script: "kill -KILL \$\$"
}

process SUSPECT {
    tag "$sample"
    input: tuple val(sample), path(reads)
    output: path 'count'
    when: sample == '7'
    script: "samtools view $reads | wc -l > count"
}

process MISSING {
    output: path 'result.txt'
    script: "echo 1 > Result.txt"
}

process SLOW {
    time '3s'
    output: val true
    script: "sleep 60"
}

process BEFORE {
    beforeScript 'echo "no such module" >&2; false'
    output: val true
    script: "true"
}

process AFTER {
    afterScript 'echo "cannot upload" >&2; nxf_main_ret=5'  // In 24.10, `false` would not fail it.
    output: val true
    script: "true"
}

process SECRET {
    secret 'PHRASE'
    output: val true
    script: "echo \"refused ${params.api_token} and \$PHRASE\" >&2; exit 1"
}

process NATIVE {
    output: val answer
    exec: answer = 42
}

process SEES {
    label 'seeing'
    publishDir 'results', mode: 'copy'
    input: stdin
    output: path 'seen'
    script:
    '''
    { cat; env | grep -v '^\\(NXF_\\|PWD\\|OLDPWD\\|RELEASE\\)' | sort; ls /proc/self/fd; umask; users_function
      grep '^Sig[IB]' /proc/self/status; } > seen
    '''
}

process STOPPED {
    input: val ready
    when: params.fatal
    script: "touch $launchDir/tmp/begun; sleep 300"
}

process FATAL {
    errorStrategy 'terminate'
    input: path 'copy'
    when: params.fatal
    script: "until [ -e $launchDir/tmp/begun ]; do sleep 0.2; done; no-such-tool copy"
}

workflow {
    made = MAKE(Channel.of(['s1', 1000], ['7', 3000]))
    RETRIED(made)
    CRASH(made, file("$launchDir/index")); SUSPECT(made)
    SHARED(); KILLED(); MISSING(); SLOW(); BEFORE(); AFTER(); SECRET(); NATIVE(); SEES('typed')
    ended = RETRIED.out.mix(CRASH.out, SUSPECT.out, SHARED.out, KILLED.out, MISSING.out, SLOW.out, BEFORE.out, AFTER.out, SECRET.out, SEES.out)
    STOPPED(ended.count())
    FATAL(RETRIED.out)
}
